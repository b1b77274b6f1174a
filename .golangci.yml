version: "2"

run:
  build-tags: [integration]
  timeout: 15m

linters:
  default: standard
  enable:
    - asciicheck
    - bidichk
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocognit
    - gocritic
    - intrange
    - makezero
    - mirror
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    gocognit:
      min-complexity: 35
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: dot-imports
        - name: error-return
        - name: errorf
        - name: exported
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration
  exclusions:
    presets: [std-error-handling]
    rules:
      # Internal methods that implement an interface are documented there.
      - path: (^|/)(internal|providers|cmd|tools|test)/
        linters: [revive]
        text: "^exported: exported (method|const) "
      # cgo's own pointer checks compare 0 with 0.
      - path: (^|/)test/peers/
        linters: [gocritic]
        text: "^dupSubExpr: .* `==` operator"

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/goverbs/goverbs]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
