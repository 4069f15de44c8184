//! Sentinel's own commands, and the ways of starting a client without its hook.

use super::irreversible::{follows, is_help};
use super::{Call, Options, Outcome, base_name, has};
use crate::Reason;
use crate::inspect::marks;
use crate::inspect::shell::Shell;
use crate::inspect::survey::Survey;

pub(super) const NAME: &str = "sentinel";

/// What only a person may do.
const RESERVED: &[&str] = &[
    "release|disable|init|approve|deny|uninstall|hook|setup",
    "policy accept",
    "audit key rotate",
    "config set|unset|edit",
    "token create|add|revoke",
    "web|api|backup|restore-backup|update|gc",
    "addon install|register|remove",
    "endpoint create|token|remove",
    "leash allow",
    "secret set|remove",
    "model add|remove",
    "muzzle key",
    "cron add|enable|run|serve",
    "workflow create",
    "service install|uninstall",
    "chat|restore|steer",
    "agent create|update|add-skill|set-model|remove",
    "team create|add-member|remove-member|set-leader|set-guidelines|remove",
    "memory link|unlink|sync|add|forget",
    "skill add|accept|learn|remove",
    "tool|tools add|trust|test|secret|install-reqs|remove",
    "mcp add|trust|test|enable|disable|remove",
    "datasource add|sync|remove",
    "review push|reject|comment",
    "import openclaw|hermes",
    "package import",
];

const READING: [&str; 3] =
    ["status|report|doctor|help", "policy check|explain|simulate|schema", "audit verify|log|prove"];

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let survey = &mut shell.survey;
    let mentions = |list| call.arguments.iter().any(|it| has(list, base_name(it)));
    match call.name {
        NAME => {}
        "sentinel-hook" => {
            refuse(survey, "sentinel-hook");
            return Some(Outcome::new(false));
        }
        "claude" | "codex" => {
            let skips = |it: &String| it.contains("disableAllHooks") || it.contains("hooks=false");
            if mentions("--bare --safe-mode --setting-sources") || call.arguments.iter().any(skips)
            {
                survey.unclear("it starts an agent without the hook");
            }
            return None;
        }
        name => {
            let removes = has("pkill killall", name)
                || has("npm pnpm yarn bun cargo brew apt apt-get systemctl", name)
                    && mentions("uninstall remove rm un purge stop disable");
            if removes && mentions("sentinel sentinel-hook") {
                survey.unclear("it may stop or remove Sentinel itself");
            }
            return None;
        }
    }
    if follows(call.arguments, "exec") {
        let valued = "--allow-host --read --write --env --expose --policy --publish";
        let (_, rest) = Options::leading(call.arguments, &[]);
        let (_, command) = Options::leading(rest.get(1..)?, &[valued]);
        shell.subshell(|shell| shell.run(command, call.input));
        return Some(Outcome::new(false));
    }
    check(survey, call.arguments);
    if follows(call.arguments, "undo") && !is_help(call.arguments) && !mentions("--dry-run") {
        survey.unclear("it takes back changes that the call does not name");
    }
    let mut operands = call.arguments.iter().filter(|it| !it.starts_with('-'));
    let is_computed = |word: Option<&String>| word.is_some_and(|it| !marks::is_known(it));
    let first = operands.next();
    if is_computed(first)
        || first.is_some_and(|it| {
            has(
                "policy config leash secret model muzzle cron workflow service agent team memory \
                 skill tool tools mcp datasource review import package",
                it,
            )
        }) && is_computed(operands.next())
    {
        survey.unclear("Sentinel's subcommand is computed");
    }
    let reads = first.is_none() || READING.iter().any(|words| follows(call.arguments, words));
    Some(Outcome::new(
        reads
            && !call.arguments.iter().any(|it| it.starts_with("--html") || it.starts_with("--out")),
    ))
}

/// Catches `sentinel` behind a wrapper that no table lists.
pub(super) fn check_wrapped(survey: &mut Survey<'_>, call: &Call<'_>) {
    let mut rest = call.arguments;
    if has("cargo make just task", call.name) && rest.first().is_none_or(|it| it != "run") {
        return;
    }
    let at = rest.iter().position(|word| base_name(word) == NAME);
    if let Some(arguments) = at.and_then(|at| rest.split_off(at + 1..)) {
        check(survey, arguments);
    }
}

fn check(survey: &mut Survey<'_>, arguments: &[String]) {
    if !is_help(arguments) && RESERVED.iter().any(|words| follows(arguments, words)) {
        let words = arguments.iter().filter(|it| !it.starts_with('-')).take(3);
        refuse(survey, &words.fold(NAME.to_owned(), |command, word| command + " " + word));
    }
}

fn refuse(survey: &mut Survey<'_>, command: &str) {
    survey.concern(
        Reason::UnauthorizedTarget,
        "built-in floor",
        &format!("running `{command}` is forbidden: an agent cannot change its own guard"),
        "a person can run it in a terminal of their own",
    );
}
