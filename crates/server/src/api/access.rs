//! Logins and tokens.

use hyper::StatusCode;
use schemars::JsonSchema;
use sentinel_harness::{Name, Scope};
use sentinel_host::tokens::Role::{Admin, Viewer};
use sentinel_host::tokens::{self, Role, Token};
use serde::{Deserialize, Serialize};

use crate::call::Call;
use crate::fault::Fault;
use crate::input::Nothing;
use crate::output::DONE;
use crate::routes::Routes;

#[derive(Serialize, JsonSchema)]
struct Whoami {
    /// The head agent.
    name: Name,
    scope: Scope,
    /// The Linux user that agents run as.
    user: &'static str,
    token: Option<Token>,
    version: &'static str,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct NewToken {
    name: Name,
    role: Option<Role>,
}

pub fn register(routes: &mut Routes) {
    routes.add(
        "GET /api/whoami",
        Viewer,
        "The head agent, and the token in use",
        |call: &Call, Nothing| {
            Ok(Whoami {
                name: call.settings.head(),
                scope: Scope::Head,
                user: sentinel_guard::Recorder::user(),
                token: call.token.clone(),
                version: env!("CARGO_PKG_VERSION"),
            })
        },
    );
    routes.add(
        "POST /api/login",
        None,
        "Exchange a single-use code, sent in place of a token, for a login",
        |call: &Call, Nothing| {
            tokens::redeem(&call.settings, &call.secret)?.ok_or_else(|| {
                Fault::new(
                    StatusCode::UNAUTHORIZED,
                    "this link has been used, or is older than 15 minutes",
                    "`sentinel web login` prints a new one",
                )
            })
        },
    );
    routes.add(
        "POST /api/logout",
        Viewer,
        "End this login. A lasting token stays valid",
        |call: &Call, Nothing| {
            let login = call.token.as_ref().filter(|it| it.expires.is_some());
            login.map(|it| tokens::revoke(&call.settings, &it.name)).transpose()?;
            Ok(DONE)
        },
    );
    routes.add("GET /api/tokens", Admin, "List tokens and logins", |call: &Call, Nothing| {
        Ok(tokens::list(&call.settings)?)
    });
    routes.add(
        "POST /api/tokens",
        Admin,
        "Make a token, which is shown this once",
        |call: &Call, NewToken { name, role }| {
            Ok(tokens::create(&call.settings, &name, role.or(Some(Viewer)))?)
        },
    );
    routes.add(
        "DELETE /api/tokens/{token}",
        Admin,
        "Revoke a token or a login",
        |call: &Call, Nothing| {
            Ok(tokens::revoke(&call.settings, call.text("token")).map(|()| DONE)?)
        },
    );
}
