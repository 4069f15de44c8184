//! Turns a server's reply into text.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use sentinel_leash::client::Fetched;
use sentinel_sandbox::Page;

use crate::html;

/// Decoding and whole links can make a page longer than its bytes.
pub(crate) const MAX_TEXT_BYTES: usize = 4 << 20;
/// How far into a page its charset may be declared.
const HEAD_BYTES: usize = 4096;

pub(crate) fn read(url: &str, fetched: Fetched) -> Page {
    let Fetched { status, location, content_type, body, mut more } = fetched;
    let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
    let head = String::from_utf8_lossy(body.get(..HEAD_BYTES).unwrap_or(&body)).to_lowercase();
    let is_html = match content_type.split(';').next().unwrap_or_default().trim() {
        "" => ["<!doctype html", "<html"].iter().any(|it| head.trim_start().starts_with(it)),
        kind => matches!(kind, "text/html" | "application/xhtml+xml"),
    };
    let declared = || {
        let mut tags = head.split('<').filter(|tag| is_html && tag.starts_with("meta"));
        // A declaration that could be read as ASCII cannot be right about UTF-16.
        tags.find_map(|tag| charset(tag.split('>').next()?)).map(Encoding::output_encoding)
    };
    let is_utf8 = || str::from_utf8(&body).err().is_none_or(|it| more && it.error_len().is_none());
    let guessed = || if is_utf8() { UTF_8 } else { WINDOWS_1252 };
    let decoded = charset(&content_type).or_else(declared).unwrap_or_else(guessed).decode(&body).0;
    let mut text = match is_html {
        _ if decoded.contains('\0') || decoded.starts_with("%PDF-") => None,
        true => Some(html::to_text(&decoded, url)),
        false => Some(decoded.into_owned()),
    };
    if let Some(text) = text.as_mut().filter(|text| text.len() > MAX_TEXT_BYTES) {
        text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
        more = true;
    }
    Page { status, location, text, more }
}

fn charset(declaration: &str) -> Option<&'static Encoding> {
    let label = declaration.split_once("charset")?.1.trim_start_matches([' ', '=', '"', '\'']);
    Encoding::for_label_no_replacement(label.split([' ', ';', '"', '\'', '/']).next()?.as_bytes())
}
