version: "2"
linters:
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - nilnesserr
    - revive
    - rowserrcheck
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # No import runs upwards. docs/architecture.md has the floors.
    depguard:
      rules:
        internal:
          files: ["${base-path}/internal/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
        canal:
          files: ["${base-path}/canal/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal
        strategies:
          files: ["${base-path}/strategies/**", "!**/simtest/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/strategies
        retry:
          files: ["${base-path}/retry/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/retry
            - github.com/cachecanal/cachecanal/invalidator/target
        invalidator:
          files: ["${base-path}/invalidator/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal
            - github.com/cachecanal/cachecanal/invalidator
            - github.com/cachecanal/cachecanal/strategies/bloom
        core-and-rules:
          files: ["${base-path}/invalidator/core/**", "${base-path}/invalidator/query/**", "${base-path}/invalidator/rules/**", "${base-path}/invalidator/target/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal$
            - github.com/cachecanal/cachecanal/invalidator/core
            - github.com/cachecanal/cachecanal/invalidator/query
            - github.com/cachecanal/cachecanal/invalidator/rules
            - github.com/cachecanal/cachecanal/invalidator/target
        config:
          files: ["${base-path}/config/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal
            - github.com/cachecanal/cachecanal/invalidator
            - github.com/cachecanal/cachecanal/retry
        report:
          files: ["${base-path}/report/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal
            - github.com/cachecanal/cachecanal/invalidator
            - github.com/cachecanal/cachecanal/strategies
            - github.com/cachecanal/cachecanal/config
            - github.com/cachecanal/cachecanal/report
        simulator:
          files: ["${base-path}/simulator/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal
            - github.com/cachecanal/cachecanal/invalidator
            - github.com/cachecanal/cachecanal/strategies
            - github.com/cachecanal/cachecanal/simulator
        daemon:
          files: ["${base-path}/daemon/**", "!$test"]
          list-mode: lax
          deny: [{pkg: github.com/cachecanal/cachecanal}]
          allow:
            - github.com/cachecanal/cachecanal/internal
            - github.com/cachecanal/cachecanal/canal
            - github.com/cachecanal/cachecanal/invalidator
            - github.com/cachecanal/cachecanal/retry
            - github.com/cachecanal/cachecanal/strategies
            - github.com/cachecanal/cachecanal/config
            - github.com/cachecanal/cachecanal/report
            - github.com/cachecanal/cachecanal/daemon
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
