# From the repository's root: docker build -f deploy/Dockerfile -t cachecanal .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS TARGETARCH VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH \
    go build -trimpath -ldflags "-s -w -X main.release=$VERSION" -o /out/cachecanal ./cmd/cachecanal && \
    mkdir /out/state

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/cachecanal /usr/bin/
COPY --from=build --chown=65532:65532 /out/state /var/lib/cachecanal
COPY LICENSE /usr/share/doc/cachecanal/copyright
USER 65532:65532
# Mount cachecanal.yaml here, with state_dir: /var/lib/cachecanal and listen: ":9180".
WORKDIR /etc/cachecanal
VOLUME /var/lib/cachecanal
EXPOSE 9180
ENTRYPOINT ["/usr/bin/cachecanal"]
CMD ["run"]
