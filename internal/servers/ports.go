package servers

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"syscall"
)

// Ports come from below the ephemeral range, where no outgoing connection can take one while its server is down.
// A process claims a block of them by listening on the first, so that test processes do not take each other's.
const (
	firstPort = 10000
	blockSize = 100
	blocks    = 220
)

var ports struct {
	sync.Mutex
	claims []net.Listener
	next   int
}

// FreeAddr returns a loopback address that nothing listens on, and that it has not returned before.
func FreeAddr() string {
	ports.Lock()
	defer ports.Unlock()
	for {
		for ports.next%blockSize == 0 {
			block := firstPort + rand.IntN(blocks)*blockSize
			if claim, err := net.Listen("tcp", address(block)); err == nil {
				ports.claims, ports.next = append(ports.claims, claim), block+1
			}
		}
		port := ports.next
		if ports.next++; canBind(port) {
			return address(port)
		}
	}
}

func address(port int) string { return net.JoinHostPort(Host, strconv.Itoa(port)) }

// canBind does not listen: a child that is being forked would hold that socket, and so the port, for a moment.
func canBind(port int) bool {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(socket)
	syscall.CloseOnExec(socket)
	return syscall.SetsockoptInt(socket, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1) == nil &&
		syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// Port returns the port of a host:port address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}
