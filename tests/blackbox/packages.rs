//! `package export` and `package import`.

use sentinel_testkit::{Machine, Web};
use serde_json::json;

use crate::datasources::TOKEN;
use crate::troupe::{crew, listed, ok, refused};
use crate::{assert_has, machine};

const PROFILE: &str = "soul: \"Be brief.\\nBe kind.\"
model: codex
skills: [notes]
tools: [read_file, tool__count, 'ds__*']
public_web: true
memory: main
codebase: app
sandbox: {hosts: [api.example.org], write: [/srv], env: [PASSWORD=made-up-value]}
policy: {allow: {targets: []}, forbid: {targets: ['*.db'], except: [.env]}}
enforcement: {egressScreen: 'off', unknownTools: deny}
";

fn exporter() -> Machine {
    let machine = machine();
    machine.write("notes/SKILL.md", "---\nname: notes\ndescription: Takes notes\n---\nWrite.\n");
    machine.write("notes/assets/über logo.bin", [0, 255, 1]);
    machine.write("count.sh", "wc -l\n");
    ok(&machine, "skill add notes");
    ok(&machine, "tool add count count.sh --description Counts");
    ok(&machine, "tool trust count");
    crew(&machine, &["scribe"]);
    machine.write("../.sentinel/agents/scribe.yaml", PROFILE);
    machine.write("../.sentinel/teams/crew/guidelines.md", "Cite sources.\n");
    machine
}

/// Another machine, with the package as `it.pkg`.
fn receiver(from: &Machine, name: &str) -> Machine {
    ok(from, &format!("package export {name} --output ../{name}.pkg"));
    let machine = machine();
    machine.write("it.pkg", std::fs::read(from.home.join(format!("{name}.pkg"))).unwrap());
    machine
}

fn has_nothing(machine: &Machine) -> bool {
    let empty = "cd ../.sentinel; find agents skills tools teams -type f 2>/dev/null";
    machine.unconfined(empty).stdout.is_empty()
}

#[test]
fn a_team_moves_with_its_skills_and_tools_and_without_its_grants() {
    let machine = &receiver(&exporter(), "crew");
    assert!(!machine.unconfined("zcat it.pkg").succeeds().stdout.contains("made-up-value"));
    let shown = ok(machine, "package import it.pkg --dry-run");
    let asks = "model: codex|public_web|memory: main|codebase: app|api.example.org|/srv|PASSWORD|forbid.except|egressScreen|ds__*";
    asks.split('|').for_each(|it| assert_has(shown.split_once("It asks").unwrap().1, it));
    assert!(has_nothing(machine));

    ok(machine, "package import it.pkg");
    assert_eq!(
        machine.read("../.sentinel/agents/scribe.yaml").unwrap(),
        "soul: \"Be brief.\\nBe kind.\"\npolicy: {allow: {targets: []}, forbid: {targets: [\"*.db\"]}}\n\
         enforcement: {unknownTools: deny}\nskills: [notes]\ntools: [read_file, tool__count]\n"
    );
    assert_eq!(listed(machine, "tool list")[0]["trusted"], false);
    assert_has(&ok(machine, "team show crew"), "Cite sources.");
    let logo = std::fs::read(machine.state().join("skills/notes/assets/über logo.bin"));
    assert_eq!(logo.unwrap(), [0, 255, 1]);
    assert!(!ok(machine, "package import it.pkg").contains("added"));
}

#[test]
fn nothing_is_overwritten_unasked_and_no_package_brings_the_head() {
    let from = exporter();
    let machine = &receiver(&from, "scribe");
    ok(machine, "agent create scribe --soul Mine");
    refused(machine, "package import it.pkg", "would take over: agent `scribe`");
    assert_eq!(listed(machine, "skill list"), json!([]));
    assert_eq!(listed(machine, "agent show scribe")["soul"], "Mine");
    assert_has(&ok(machine, "package import it.pkg --replace"), "changed   agent    scribe");

    let machine = &receiver(&from, "main");
    assert_has(&ok(machine, "package import it.pkg"), "added     agent    imported-main");
    assert_eq!(machine.read("../.sentinel/agents/main.yaml"), None);
}

#[test]
fn no_package_gets_a_bank_a_workspace_or_a_soul_by_its_name() {
    let from = machine();
    ok(&from, "agent create finance --soul lawyer");
    let machine = &receiver(&from, "finance");
    machine.write("../.sentinel/souls/lawyer.md", "Knows the cases.");
    machine.write("../.sentinel/agents/finance/workspace/ledger", "Left behind");
    ok(machine, "agent create accountant --memory finance");
    refused(machine, "package import it.pkg", "the bank `finance`, the workspace `finance`");
    assert_has(&ok(machine, "package import it.pkg --replace"), "soul: lawyer");
    assert!(!machine.read("../.sentinel/agents/finance.yaml").unwrap().contains("lawyer"));
}

#[test]
fn a_secret_stops_an_export() {
    let machine = &exporter();
    ok(machine, "package export scribe");
    refused(machine, "package export scribe", "exists");
    machine.write("../.sentinel/skills/notes/run.sh", format!("true\nlogin {TOKEN}\n"));
    refused(machine, "package export crew", "`skills/notes/run.sh` holds a secret");
    assert_eq!(machine.read("crew.sentinelpkg"), None);
}

#[test]
fn a_bad_package_is_refused_by_its_cause_and_leaves_nothing() {
    let machine = &receiver(&exporter(), "crew");
    let pack = "tar czf ../bad.pkg *";
    for (spoil, cause) in [
        ("head -c 400 ../it.pkg > ../bad.pkg".to_owned(), "cut short"),
        ("zcat ../it.pkg | head -c 2048 | gzip > ../bad.pkg".to_owned(), "cut short"),
        ("echo text > ../bad.pkg".to_owned(), "no package"),
        (format!("{pack} -P --transform s,^skills,skills/../..,"), "leads out"),
        (format!("{pack} -P --transform s,^skills,$PWD,"), "leads out"),
        (format!("ln -s SKILL.md skills/notes/a; {pack}"), "is a link"),
        (format!("ln package.yaml skills/notes/a; {pack}"), "is a link"),
        (format!("mkfifo skills/notes/a; {pack}"), "not a plain file"),
        (format!("truncate -s 65M skills/notes/a; {pack}"), "more than 64 MiB"),
        (format!("touch sentinel.yaml; {pack}"), "does not belong"),
        (format!("rm agents/scribe.yaml; {pack}"), "lacks its leader or a member"),
        (format!("rm tools/*/count.sh; {pack}"), "`script`"),
        (format!("echo 'version: 2' > package.yaml; {pack}"), "format version"),
        // Escaped, this team is too large to write, which shows only after its members are written.
        (
            format!(
                "(echo '{{leader: lead, members: [lead], description: \"'; yes '\\e' | head -300000; echo '\"}}') | tr -d '\\n' > teams/crew/team.yaml; {pack}"
            ),
            "crew: the file is larger",
        ),
    ] {
        machine
            .unconfined(&format!("rm -rf x; mkdir x; cd x; tar xf ../it.pkg; {spoil}"))
            .succeeds();
        refused(machine, "package import bad.pkg", cause);
        assert!(has_nothing(machine), "{spoil}");
    }
    machine.unconfined(&format!("rm -r x; mkdir x; cd x; tar xf ../it.pkg; {pack}")).succeeds();
    ok(machine, "package import bad.pkg");
}

#[test]
fn a_package_moves_over_the_api() {
    let (from, to) = (exporter(), machine());
    let (sender, taker) = (Web::start(&from, "web"), Web::start(&to, "web"));
    let curl = |web: &Web, verb: &str| {
        let (token, address) = (Web::TOKEN, web.authority());
        format!("curl -sf -H 'Authorization: Bearer {token}' http://{address}/api/packages/{verb}")
    };
    let (export, import) = (curl(&sender, "export"), curl(&taker, "import"));
    let script = format!("{export} -d '{{\"scope\": \"team:crew\"}}' -o p && {import} -F file=@p");
    assert_has(&to.unconfined(&script).succeeds().json()["asks"].to_string(), "public_web");
    assert_eq!(listed(&to, "team list")[0]["members"], json!(["lead", "scribe"]));
}
