//! Hermes Agent's state: a root that is one agent, and `profiles/`, each of which is another.

use sentinel_guard::GuardError;
use sentinel_policy::yaml;
use serde_json::{Value, json};

use super::Kind;
use super::assistant::{Intake, Model, Schedule};
use super::source::{Loose, Source};
use crate::HostError;

const CONFIG: &str = "config.yaml";

pub(super) fn read(intake: &mut Intake<'_>, source: &Source) -> Result<(), HostError> {
    if ![CONFIG, "memories", "profiles", "SOUL.md"].iter().any(|it| source.root.join(it).exists()) {
        let problem = format!("`{}` holds no state of Hermes", source.root.display());
        return Err(HostError::invalid(problem, "give its home, which is usually `~/.hermes`"));
    }
    profile(intake, source, &intake.agent_name(None))?;
    for path in source.entries("profiles").iter().filter(|it| it.is_dir()) {
        let name = intake.agent_name(Some(&path.file_name().unwrap_or_default().to_string_lossy()));
        match source.locate(path) {
            Ok(_) => profile(intake, &Source::at(path)?, &name)?,
            Err(error) => intake.skip(Kind::Agent, name, error),
        }
    }
    Ok(())
}

fn profile(intake: &mut Intake<'_>, source: &Source, name: &str) -> Result<(), HostError> {
    let file = source.root.join(CONFIG);
    let config: Value =
        yaml::parse(&file, source.text(CONFIG)?.as_bytes()).map_err(GuardError::from)?;
    intake.learn_secrets(source, &config);

    let prompt = config.word("/agent/system_prompt").unwrap_or_default().to_owned();
    let soul = [intake.prose(source, "SOUL.md"), intake.screened(file.display(), prompt)];
    let stock = source.text("skills/.bundled_manifest").unwrap_or_default();
    let skills = intake.skills(name, &[(source, "skills")], |skill| {
        let is_stock = stock.lines().any(|it| it.split(':').next() == Some(skill));
        let off = config.has("/skills/disabled", skill).then_some("it is switched off");
        off.or(is_stock.then_some("it comes with Hermes; `sentinel skill add` takes its folder"))
    });
    let model = model(&config).and_then(|it| intake.model(&it));
    let fields = json!({"soul": soul.join("\n\n").trim(), "model": model, "skills": skills});
    intake.agent(name, fields, |names| {
        let sets = config.list("/toolsets").iter().filter_map(Value::as_str);
        let is_on = |it: &str| it == "all" || it.starts_with("hermes-") || names.contains(&it);
        (config.at("/toolsets").is_null() || sets.clone().any(is_on))
            && !names.iter().any(|it| config.has("/agent/disabled_toolsets", it))
    });

    for entry in intake.prose(source, "memories/MEMORY.md").split("\n§\n") {
        intake.note(name, entry.trim().lines().next().unwrap_or_default(), entry);
    }
    for entry in intake.prose(source, "memories/USER.md").split("\n§\n") {
        intake.operator(entry.trim());
    }
    let jobs = source.json("cron/jobs.json")?;
    for it in [jobs.list(""), jobs.list("/jobs")].concat() {
        job(intake, name, &it, config.word("/timezone"));
    }
    for (name, server) in config.pairs("/mcp_servers") {
        intake.server(name, server, server.at("/timeout").as_u64());
    }

    let read = "_config_version model providers custom_providers agent skills toolsets timezone mcp_servers";
    let file = file.display();
    intake.skip_others(&file.to_string(), &config, read);
    intake.skip_others(
        &format!("{file}: agent"),
        config.at("/agent"),
        "system_prompt disabled_toolsets",
    );
    intake.skip_others(&format!("{file}: skills"), config.at("/skills"), "disabled");
    intake.skip_files(source, ".env auth.json mcp-tokens", "credentials are not copied");
    intake.skip_files(source, "state.db scripts", "conversations and scripts are not imported");
    Ok(())
}

fn model(config: &Value) -> Option<Model<'_>> {
    let id = config.word("/model").or(config.word("/model/default"))?;
    let named = config.word("/model/provider").filter(|it| *it != "auto");
    let key = named.map(|it| it.trim_start_matches("custom:"));
    let listed = config.list("/custom_providers").iter().find(|it| it.word("/name") == key);
    let entry =
        key.and_then(|it| config.at("/providers").get(it)).or(listed).unwrap_or(&Value::Null);
    let field = |names: &[&str]| {
        names.iter().find_map(|name| entry.word(name).or(config.at("/model").word(name)))
    };
    let endpoint = field(&["/base_url", "/baseUrl", "/url", "/api"]);
    let (provider, id) = match (key, endpoint) {
        (None, None) => id.split_once('/').unwrap_or(("auto", id)),
        _ => (key.unwrap_or("custom"), id),
    };
    Some(Model {
        provider,
        id,
        endpoint,
        api: field(&["/api_mode", "/transport"]),
        has_key: field(&["/api_key", "/apiKey", "/key_env", "/api_key_env"]).is_some(),
        context_tokens: config.at("/model/context_length").as_u64(),
    })
}

fn job(intake: &mut Intake<'_>, agent: &str, job: &Value, zone: Option<&str>) {
    let name = job.word("/name").or(job.word("/id")).unwrap_or("job");
    if job.word("/script").is_some() || !job.list("/context_from").is_empty() {
        return intake.skip(Kind::Job, name, "it needs a script, or another job's output");
    } else if !job.at("/repeat/times").is_null() {
        return intake.skip(Kind::Job, name, "it runs only a set number of times");
    }
    let schedule = match job.word("/schedule/kind").unwrap_or_default() {
        "cron" => Schedule::Cron(job.word("/schedule/expr").unwrap_or_default(), 5),
        "interval" => Schedule::EverySeconds(
            job.at("/schedule/minutes").as_u64().unwrap_or(0).saturating_mul(60),
        ),
        kind => Schedule::Other(kind),
    };
    let mut task = job.word("/prompt").unwrap_or_default().to_owned();
    let skills = job.list("/skills").iter().filter_map(Value::as_str);
    let skills: Vec<_> =
        skills.chain(job.word("/skill").filter(|it| !job.has("/skills", it))).collect();
    if !skills.is_empty() {
        task += &format!("\n\nUse these skills: {}.", skills.join(", "));
    }
    for key in ["model", "enabled_toolsets", "workdir", "deliver"] {
        if job.get(key).is_some_and(|it| !it.is_null() && it != "local") {
            intake.skip(Kind::Other, format!("the job {name}"), format!("not carried over: {key}"));
        }
    }
    intake.job(name, agent, (schedule, zone), task.trim());
}
