//! The texts of the systemd units and of the firewall's rule.

use std::path::{Path, PathBuf};

use sentinel_leash::CONSOLE_PORTS;
use sentinel_leash::machine::{BROKER, GATEWAY};

use super::{FIREWALL, GATEWAY_USER};
use crate::user_service::quoted;

pub const TARGET: &str = "sentinel.target";
/// The services that drive runs.
pub const SUPERVISORS: [&str; 3] =
    ["sentinel-web.service", "sentinel-api.service", "sentinel-cron.service"];
const OTHERS: [&str; 4] = [
    "sentinel-broker.socket",
    "sentinel-broker.service",
    "sentinel-gateway.socket",
    "sentinel-gateway.service",
];

const HARDENED: &str = "\
Restart=always
RestartSec=1
UMask=0077
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=yes
PrivateTmp=yes
ProtectKernelModules=yes
LockPersonality=yes
RestrictRealtime=yes
SystemCallArchitectures=native
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
LimitNOFILE=65536:524288
";

/// For the services that start no sandbox. These would keep one from mounting its own `/proc`, or
/// from calling `openat2`.
const SEALED: &str = "\
PrivateDevices=yes
ProtectKernelTunables=yes
ProtectControlGroups=yes
RestrictNamespaces=yes
MemoryDenyWriteExecute=yes
StandardInput=socket
StandardOutput=journal
StandardError=journal
";

pub(super) fn names() -> impl Iterator<Item = &'static str> + Clone {
    SUPERVISORS.into_iter().chain(OTHERS).chain([TARGET])
}

pub(super) fn path(name: &str) -> PathBuf {
    Path::new("/etc/systemd/system").join(name)
}

/// In the order of [`names`]. `programs` is the directory of the binaries.
pub(super) fn texts(user: &str, group: u32, data_root: &Path, programs: &Path) -> Vec<String> {
    let (program, data_root) = (
        |name| quoted(&programs.join(name).to_string_lossy()),
        quoted(&data_root.to_string_lossy()),
    );
    let unit = |description: &str, more: &str| {
        format!(
            "[Unit]\nDescription=Sentinel's {description}\nPartOf={TARGET}\nStartLimitIntervalSec=0\n{more}\n"
        )
    };
    let supervisor = |description, command, more: &str| {
        let needs = "Requires=sentinel-broker.socket sentinel-gateway.socket\nWants=sentinel-broker.service\nAfter=sentinel-broker.service\n";
        format!(
            "{}[Service]\nExecStart={} {command}\nUser={user}\n{more}ReadWritePaths={data_root}\n\
             InaccessiblePaths=-/run/dbus -/run/systemd/resolve/io.systemd.Resolve -/run/nscd\n\
             CapabilityBoundingSet=\nDelegate=yes\nTasksMax=infinity\nOOMPolicy=continue\n{HARDENED}",
            unit(description, needs),
            program("sentinel"),
        )
    };
    let socket = |description, path| {
        format!(
            "{}[Socket]\nListenStream={path}\nSocketUser={user}\nSocketMode=0600\nRemoveOnStop=yes\n",
            unit(description, "")
        )
    };
    let token = "EnvironmentFile=/etc/sentinel/web.env\n";
    vec![
        supervisor("console and API", "web", token),
        supervisor("endpoints", "api", token),
        supervisor("schedule", "cron serve", ""),
        socket("broker", BROKER),
        format!(
            "{}[Service]\nExecStartPre=nft -f {FIREWALL}\nExecStart={}\nReadWritePaths=/etc/sentinel -/opt/sentinel/addons\n\
             CapabilityBoundingSet=CAP_NET_ADMIN CAP_DAC_OVERRIDE CAP_FSETID\n{HARDENED}{SEALED}",
            unit("broker", "Requires=sentinel-broker.socket\n"),
            program("sentinel-broker"),
        ),
        socket("gateway", GATEWAY),
        format!(
            "{}[Service]\nExecStart={} gateway\nUser={GATEWAY_USER}\nSupplementaryGroups={group}\nInaccessiblePaths={data_root} /etc/sentinel/addons\n\
             CapabilityBoundingSet=\nTasksMax=16384\n{HARDENED}{SEALED}",
            unit("gateway", "Requires=sentinel-gateway.socket\n"),
            program("sentinel"),
        ),
        format!(
            "[Unit]\nDescription=Sentinel\nWants={} sentinel-broker.service\nAfter={0} sentinel-broker.service\n\n[Install]\nWantedBy=multi-user.target\n",
            SUPERVISORS.join(" ")
        ),
    ]
}

/// The leashed user may talk on loopback, except to a resolver, and may answer on the console's ports.
pub(super) fn firewall(uid: u32) -> String {
    let [web, api] = CONSOLE_PORTS;
    format!(
        "table inet sentinel
delete table inet sentinel
table inet sentinel {{
  chain leashed {{
    meta l4proto {{ tcp, udp }} th dport 53 reject
    oifname \"lo\" accept
    tcp sport {{ {web}, {api} }} tcp flags & (syn | ack) != syn accept
    reject
  }}
  chain output {{
    type filter hook output priority -10; policy accept;
    meta skuid {uid} jump leashed
  }}
}}
"
    )
}
