//! Personal data that has a fixed shape. Names and street addresses have none.

use std::ops::Range;

use memchr::memchr_iter;

pub(super) fn find(text: &str) -> Vec<(Range<usize>, &'static str)> {
    let bytes = text.as_bytes();
    let emails = memchr_iter(b'@', bytes).filter_map(|at| email(bytes, at));
    let mut found: Vec<_> = emails.map(|range| (range, "email")).collect();
    let (mut at, mut previous) = (0, b' ');
    while let Some(rest @ [first, ..]) = bytes.get(at..) {
        let starts_word = !previous.is_ascii_alphanumeric() && !b"._-".contains(&previous);
        let matched = match first {
            b'0'..=b'9' | b'+' | b'(' if starts_word => number(rest),
            b'A'..=b'Z' if starts_word => iban(rest).map(|length| (length, "bank account")),
            _ => None,
        };
        found.extend(matched.map(|(length, kind)| (at..at + length, kind)));
        at += matched.map_or(1, |it| it.0);
        previous = *first;
    }
    found
}

fn email(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let (before, after) = (bytes.get(..at)?, bytes.get(at + 1..)?);
    let is_local = |it: &&u8| it.is_ascii_alphanumeric() || b"._%+-".contains(it);
    let is_domain = |it: &&u8| it.is_ascii_alphanumeric() || b".-".contains(it);
    let mut start = at - before.iter().rev().take(64).take_while(is_local).count();
    // The letter of an escape such as `\n` is no part of the address.
    start += usize::from(before.get(..start)?.ends_with(b"\\"));
    let domain = after.get(..after.iter().take(253).take_while(is_domain).count())?;
    let domain = str::from_utf8(domain).ok()?.trim_end_matches(['.', '-']);
    let (_, last) = domain.rsplit_once('.')?;
    let is_name = last.len() >= 2 && last.bytes().all(|it| it.is_ascii_alphabetic());
    let is_address = start < at
        && is_name
        && before.get(start..)? != b"git"
        && !matches!(last, "png" | "jpg" | "svg");
    is_address.then_some(start..at + 1 + domain.len())
}

/// Tries each length at which a group of digits ends, longest first.
fn number(text: &[u8]) -> Option<(usize, &'static str)> {
    let run = text.iter().take(24).take_while(|it| it.is_ascii_digit() || b"+-() ".contains(it));
    let ends_group = |end: &usize| {
        text.get(end - 1).is_some_and(u8::is_ascii_digit)
            && text.get(*end).is_none_or(|it| !it.is_ascii_alphanumeric() && *it != b'-')
    };
    (10..=run.count())
        .rev()
        .filter(ends_group)
        .find_map(|end| Some((end, kind_of(text.get(..end)?)?)))
}

fn kind_of(number: &[u8]) -> Option<&'static str> {
    let digits: Vec<_> =
        number.iter().filter(|it| it.is_ascii_digit()).map(|it| u32::from(it - b'0')).collect();
    let shape: Vec<_> =
        number.iter().map(|it| if it.is_ascii_digit() { b'0' } else { *it }).collect();
    let double = |(place, digit): (usize, &u32)| {
        if place % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit }
    };
    let passes_luhn = digits.iter().rev().enumerate().map(double).sum::<u32>() % 10 == 0;
    let is_grouped = shape
        .split(|it| b" -".contains(it))
        .all(|group| group.len() >= 4 && group.iter().all(|it| *it == b'0'));
    match (shape.as_slice(), digits.as_slice()) {
        (b"000-00-0000", [0, 0, 0, ..] | [6, 6, 6, ..] | [9, ..]) => None,
        (b"000-00-0000", _) => Some("social security number"),
        (b"(000) 000-0000" | b"000-000-0000", _) => Some("phone number"),
        ([b'+', ..], [1..=9, ..]) if (10..=15).contains(&digits.len()) => Some("phone number"),
        (_, [3..=6, ..]) if (15..=16).contains(&digits.len()) && is_grouped && passes_luhn => {
            Some("card number")
        }
        _ => None,
    }
}

fn iban(text: &[u8]) -> Option<usize> {
    let [b'A'..=b'Z', b'A'..=b'Z', b'0'..=b'9', b'0'..=b'9', ..] = text else { return None };
    let run = text.iter().take(42).take_while(|it| matches!(it, b'A'..=b'Z' | b'0'..=b'9' | b' '));
    (15..=run.count()).find(|end| {
        let values = text.iter().take(*end).filter_map(|it| char::from(*it).to_digit(36));
        let rotated = values.clone().skip(4).chain(values.clone().take(4));
        let remainder = rotated.fold(0, |sum, it| (sum * if it < 10 { 10 } else { 100 } + it) % 97);
        remainder == 1
            && values.count() >= 15
            && text.get(*end).is_none_or(|it| !it.is_ascii_alphanumeric())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_and_checksums_decide() {
        for (text, expected) in [
            ("to ann.lee@mail.test.", Some("ann.lee@mail.test")),
            ("card 4111 1111 1111 1111 12/30", Some("4111 1111 1111 1111")),
            ("ssn 078-05-1120", Some("078-05-1120")),
            ("call +44 20 7946 0958 now", Some("+44 20 7946 0958")),
            ("GB82 WEST 1234 5698 7654 32 is it", Some("GB82 WEST 1234 5698 7654 32")),
            ("4111 1111 1111 1112 GB83WEST12345698765432", None),
            ("git@host.test:a/b react@18.2.0 icon@2x.png 2027-01-02 0.4111111111111111", None),
        ] {
            assert_eq!(find(text).first().map(|it| &text[it.0.clone()]), expected);
        }
    }
}
