package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// cacheDir is where scripts/install.sh keeps the programs that it finds or installs, as links under bin.
func cacheDir() string {
	if dir := os.Getenv("CACHECANAL_TOOLS"); dir != "" {
		return dir
	}
	return filepath.Join(os.Getenv("HOME"), ".cache", "cachecanal")
}

// Program returns the real path of a server's program: the one that the environment variable names, or else
// the one that scripts/install.sh linked.
func Program(variable, name string) (string, error) {
	path := os.Getenv(variable)
	if path == "" {
		path = filepath.Join(cacheDir(), "bin", name)
	}
	path, err := exec.LookPath(path)
	if err != nil {
		return "", fmt.Errorf("%s %w", name, ErrNotInstalled)
	}
	// Redis picks its role from the name that it is run under, so only our own link is followed.
	if target, err := os.Readlink(path); err == nil && filepath.Base(target) == name && filepath.IsAbs(target) {
		return target, nil
	}
	return path, nil
}
