# The machine of `sentinel-runtime`. It sees none of the Mac's files.
minimumLimaVersion: 2.0.0
base: ["template:_images/debian-13"]
cpus: 4
memory: 4GiB
disk: 60GiB
mounts: []
containerd: {system: false, user: false}
ssh: {forwardAgent: false, loadDotSSHPubKeys: false}

# Only the console and the API appear on the Mac, on its loopback.
portForwards:
  - guestPortRange: [8700, 8701]
  - {guestIP: 127.0.0.1, guestPortRange: [1, 65535], proto: any, ignore: true}
  - {guestIP: 0.0.0.0, guestPortRange: [1, 65535], proto: any, ignore: true}

provision:
  - mode: system
    script: |
      #!/bin/sh
      set -eu
      if ! command -v nft || ! command -v git; then
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y curl git nftables python3-venv
      fi
