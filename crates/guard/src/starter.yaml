# Sentinel's policy. An edit applies to the next tool call.
#   sentinel policy check               finds mistakes in this file
#   sentinel policy explain 'COMMAND'   shows what it makes of a command

policy:
  allow:
    actions: [file_read, file_write, tool_invocation, network_request, command_exec]

    # Where file tools are expected to work. Anywhere else is recorded,
    # or denied if scopeBoundary is enforce.
    # targets: ["src/**", "test/**", "**/*.md"]

    # A fetch or a web search is denied unless its host is here.
    networkHosts:
      - "api.anthropic.com"
      - "api.openai.com"
      - "github.com"
      - "api.github.com"
      - "raw.githubusercontent.com"

  forbid:
    # Never read or written. This adds to the built-in floor, which covers .env files,
    # private keys, credential stores, cloud configuration and writes to system paths.
    targets:
      - "secrets/**"
      - "/etc/**"

    # Lifts single paths, once you have run `sentinel policy accept`.
    # except: ["test/fixtures/dummy.key"]

enforcement:
  restrictAfter: 3          # denials of forbidden targets in a day; then only reads pass unasked
  quarantineAfter: 5        # then nothing passes, until `sentinel release`
  scopeBoundary: advisory   # or enforce
  egressScreen: off         # warn or enforce: check the hosts in shell commands too
  askOnDestructive: on      # ask before a command that cannot be undone
  unknownTools: warn        # or deny, except those in allowUnknownTools
