# What `make dist` builds. It publishes nothing.
version: 2
project_name: cachecanal

snapshot:
  version_template: "{{ if eq .Summary .Tag }}{{ .Version }}{{ else }}{{ incpatch .Version }}-dev.g{{ .ShortCommit }}{{ end }}"

builds:
  - main: ./cmd/cachecanal
    env: [CGO_ENABLED=0]
    goos: [linux, darwin]
    goarch: [amd64, arm64]
    flags: [-trimpath]
    ldflags: ["-s -w -X main.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - files: [LICENSE, README*, deploy/cachecanal.schema.json]

nfpms:
  - formats: [deb]
    file_name_template: "{{ .ConventionalFileName }}"
    maintainer: The cachecanal authors
    license: Apache-2.0
    section: database
    description: |-
      Keeps a Redis cache consistent with MySQL
      Follows the binlog of MySQL or MariaDB, and deletes the Redis keys of every
      row that changes.
    contents:
      - {src: deploy/systemd/cachecanal.service, dst: /lib/systemd/system/cachecanal.service}
      - {src: deploy/systemd/environment, dst: /etc/cachecanal/environment, type: config|noreplace, file_info: {mode: 0600}}
      # state_dir defaults to a folder beside the configuration, and the service can write only under /var/lib.
      - {src: /var/lib/cachecanal, dst: /etc/cachecanal/state, type: symlink}
      - {src: deploy/cachecanal.schema.json, dst: /usr/share/cachecanal/cachecanal.schema.json}
      - {src: deploy/access/*, dst: /usr/share/cachecanal/access/}
      - {src: LICENSE, dst: /usr/share/doc/cachecanal/copyright}
      - {src: docs/*.md, dst: /usr/share/doc/cachecanal/}
    scripts:
      postinstall: deploy/debian/postinst
      preremove: deploy/debian/prerm

checksum:
  name_template: SHA256SUMS
