version: "2"
linters:
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - gocritic
    - misspell
    - nilnesserr
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/cachecanal/cachecanal]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
