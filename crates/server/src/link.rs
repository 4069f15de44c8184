//! Links that log a browser in. The code is in the fragment, which no browser sends or logs.

use qrcode::QrCode;
use qrcode::render::unicode::Dense1x2;
use sentinel_harness::{Face, Listening, Name, Settings};
use sentinel_host::HostError;
use sentinel_host::tokens::{self, Role};

/// For the person at this machine.
pub fn login(settings: &Settings, url: Option<&str>) -> Result<String, HostError> {
    let served = Listening::all(&settings.places).into_iter().find(|it| it.face == Face::Web);
    let url = url.or(served.as_ref().map(|it| it.url.as_str()));
    let url = url.ok_or_else(|| {
        HostError::invalid("no console is being served", "start one with `sentinel web`")
    })?;
    invite(
        settings,
        url,
        &"browser".parse().map_err(sentinel_harness::HarnessError::from)?,
        Role::Admin,
    )
}

/// For another device, which cannot reach this machine's loopback.
pub fn pair(settings: &Settings, device: &Name, role: Role) -> Result<String, HostError> {
    let is_reachable =
        |url: &String| url.starts_with("https://") && !sentinel_harness::models::is_local(url);
    let served = Listening::all(&settings.places).into_iter().filter(|it| it.face == Face::Web);
    let url = settings
        .public_url()
        .map(str::to_owned)
        .or_else(|| served.map(|it| it.url).find(is_reachable));
    let url = url.ok_or_else(|| {
        HostError::invalid(
            "a phone has no address at which to reach the console",
            "put a TLS proxy or a private network in front and run `sentinel config set public_url https://…`; or serve with `--host 0.0.0.0 --tls-selfsigned`",
        )
    })?;
    invite(settings, &url, device, role)
}

/// In block characters, with the dark modules drawn.
pub fn as_text(link: &str) -> Option<String> {
    Some(QrCode::new(link).ok()?.render::<Dense1x2>().build())
}

/// The width in modules, and an SVG path of the dark ones.
pub(crate) fn as_path(link: &str) -> Option<(usize, String)> {
    let code = QrCode::new(link).ok()?;
    let (width, colors) = (code.width(), code.into_colors());
    let dark = colors.iter().enumerate().filter(|it| *it.1 == qrcode::Color::Dark);
    Some((width, dark.map(|(at, _)| format!("M{} {}h1v1h-1z", at % width, at / width)).collect()))
}

fn invite(settings: &Settings, url: &str, device: &Name, role: Role) -> Result<String, HostError> {
    Ok(format!("{url}/#login={}", tokens::invite(settings, device, role)?))
}
