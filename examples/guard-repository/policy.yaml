policy:
  allow:
    networkHosts: [github.com]
  forbid:
    targets: ["customers/**"]
