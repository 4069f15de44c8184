//! Tells the public internet from this machine and the networks around it.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub(crate) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    !matches!(
        address.octets(),
        // This network, private, loopback, and everything from multicast up.
        [0 | 10 | 127 | 224.., ..]
            // Carrier-grade NAT, which mesh VPNs also use.
            | [100, 64..=127, ..]
            // Link-local, and Azure's agent address: where clouds serve credentials.
            | [169, 254, ..] | [168, 63, 129, 16]
            | [172, 16..=31, ..] | [192, 168, ..] | [192, 0, 0, _]
    )
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded =
        |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 deliver to the IPv4 address that they carry.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(embedded(high, low))
        }
        // Teredo does too, in a form that is not worth reading.
        [0x2001, 0, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn internal_addresses_are_not_public_in_any_spelling() {
        let internal = "127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 172.31.255.255 192.168.1.1 \
            169.254.169.254 100.100.100.200 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00:ec2::254 \
            ff02::1 ::ffff:127.0.0.1 ::10.0.0.1 64:ff9b::a9fe:a9fe 2002:a00:1::";
        for address in internal.split_whitespace() {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        let public =
            "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 ::ffff:203.0.113.7 64:ff9b::cb00:7107";
        for address in public.split_whitespace() {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
