//! Programs that run another program.

use super::{Call, Examples, Options, Outcome, guess_files, has, own};
use crate::Access;
use crate::inspect::shell::Shell;
use crate::inspect::{marks, programs::network};

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    /// It changes nothing itself.
    Plain,
    /// It may fetch packages, write files or change the user.
    Active,
    /// The command runs in a container or on another machine.
    Remote,
}

#[derive(Clone, Copy)]
struct Wrapper {
    programs: &'static str,
    manner: Manner,
    /// The words that must follow the program, if any, with `|` between alternatives.
    subcommands: &'static str,
    valued: &'static str,
    /// Operands of its own, before the command.
    operands: usize,
    /// Options that hold a shell command.
    scripts: &'static str,
    /// Options that set the directory.
    directories: &'static str,
    #[cfg_attr(not(test), expect(dead_code, reason = "only the tests read examples"))]
    examples: Examples,
}

const fn wrapper(programs: &'static str, manner: Manner, valued: &'static str) -> Wrapper {
    let examples = Examples::new("", "");
    Wrapper {
        programs,
        manner,
        subcommands: "",
        valued,
        operands: 0,
        scripts: "",
        directories: "",
        examples,
    }
}

impl Wrapper {
    const fn after(self, subcommands: &'static str) -> Self {
        Self { subcommands, ..self }
    }

    const fn one_operand(self) -> Self {
        Self { operands: 1, ..self }
    }

    const fn scripts(self, scripts: &'static str) -> Self {
        Self { scripts, ..self }
    }

    const fn directories(self, directories: &'static str) -> Self {
        Self { directories, ..self }
    }

    const fn examples(self, stopped: &'static str, passed: &'static str) -> Self {
        Self { examples: Examples::new(stopped, passed), ..self }
    }
}

use Manner::{Active, Plain, Remote};

const CONTAINER: &str =
    "-e --env -u --user -w --workdir -f --file -p --project-name --profile --index";

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    wrapper("command builtin exec busybox toybox noglob", Plain, "-a").examples("command cat .env", "command ls"),
    wrapper("env", Plain, "-u --unset").scripts("-S --split-string").directories("-C --chdir")
        .examples("env -C ~ A=1 cat .npmrc", "env -u A B=.env ls"),
    wrapper("nice ionice stdbuf", Plain, "-n -c -i -o -e --adjustment").examples("nice -n 5 rm -r src", "nice -n 5 make"),
    wrapper("timeout gtimeout", Plain, "-s -k --signal --kill-after").one_operand()
        .examples("timeout -k 1 5 cat .env", "timeout 5 make"),
    wrapper("sudo doas pkexec run0", Active, "-u -g -h -p -C -T --user --group").directories("-D --chdir")
        .examples("sudo -u root cat .env", "sudo -u root ls"),
    wrapper("time nohup setsid caffeinate unbuffer chronic fakeroot valgrind xvfb-run cross-env coproc \
             proxychains torsocks unshare systemd-run shx corepack", Active, "-f -o --format")
        .examples("nohup git reset --hard", "nohup npm start"),
    wrapper("strace ltrace", Active, "-e -o -p -s").examples("strace -e open cat .env", "strace -e open ls"),
    wrapper("taskset chrt chroot gosu", Active, "").one_operand().examples("taskset 1 cat .env", "taskset 1 make"),
    wrapper("flock su runuser script sg", Active, "-w -s").one_operand().scripts("-c --command")
        .examples("flock /tmp/l -c 'rm -r src'", "flock /tmp/l make"),
    wrapper("watch", Active, "-n --interval").examples("watch -n 1 'cat .env'", "watch -n 1 'ls src'"),
    wrapper("npx bunx pnpx uvx", Active, "-p --package --from --with").scripts("-c --call")
        .examples("npx -y rimraf src", "npx -y rimraf dist"),
    wrapper("npm pnpm yarn bun", Active, "-p --package --filter -w --workspace").after("exec|x|dlx")
        .scripts("-c --call").directories("-C --prefix --cwd --dir")
        .examples("pnpm --filter api exec prisma migrate reset", "pnpm exec prisma generate"),
    wrapper("uv poetry pipenv pdm hatch rye pipx conda mamba micromamba pixi", Active,
            "--with --python -p -n --name --group --extra --project").after("run").directories("--directory")
        .examples("uv run --with x cat .env", "uv run pytest"),
    wrapper("bundle rbenv pyenv asdf mise", Active, "").after("exec")
        .examples("bundle exec rake db:drop", "bundle exec rake db:migrate"),
    wrapper("direnv aws-vault", Active, "").after("exec").one_operand()
        .examples("aws-vault exec prod -- terraform destroy", "aws-vault exec prod -- terraform plan"),
    wrapper("nix-shell", Active, "-p").scripts("--run --command")
        .examples("nix-shell --run 'cat .env'", "nix-shell --run make"),
    wrapper("docker podman nerdctl docker-compose", Remote, CONTAINER)
        .after("exec|compose exec|compose run|container exec").one_operand()
        .examples("docker compose exec -T db psql -c 'drop table a'", "docker exec app cat /etc/hosts"),
    wrapper("kubectl oc", Remote, "-n --namespace -c --container --context --kubeconfig").after("exec").one_operand()
        .examples("kubectl -n a exec db -- redis-cli flushall", "kubectl exec db -- redis-cli ping"),
    wrapper("ssh", Remote, "-i -p -o -l -F -J -L -R -D -E -b -c -m -W").one_operand()
        .examples("ssh github.com 'rm -rf /srv/app'", "ssh -i ~/.ssh/id_ed25519 -T git@github.com"),
];

/// Tools that a package manager runs when their name is given in place of a subcommand.
const PACKAGE_TOOLS: &str =
    "prisma rimraf sequelize knex typeorm drizzle-kit wrangler cdk supabase";

pub(super) fn judge<'a>(shell: &mut Shell<'_>, call: &Call<'a>) -> Option<Outcome> {
    if has("pnpm yarn bun", call.name)
        && call.arguments.first().is_some_and(|it| has(PACKAGE_TOOLS, it) || it == own::NAME)
    {
        return Some(Outcome { output: shell.run(call.arguments, call.input), only_reads: false });
    }
    let wrapper = WRAPPERS.iter().find(|wrapper| has(wrapper.programs, call.name))?;
    let valued = [wrapper.valued, wrapper.scripts, wrapper.directories, "--env-file"];
    let (mut given, mut words) = (Vec::new(), Vec::new());
    let mut rest = call.arguments;
    let mut options = |rest: &mut &'a [String]| {
        let options;
        (options, *rest) = Options::leading(rest, &valued);
        given.push(options);
    };
    options(&mut rest);
    while !wrapper.subcommands.split('|').any(|it| it == words.join(" ")) {
        words.push(rest.split_off_first().filter(|_| words.len() < 2)?.as_str());
        options(&mut rest);
    }
    let operand = rest.split_off(..wrapper.operands).and_then(<[_]>::first);
    if operand.is_some() {
        options(&mut rest);
    }
    if let Some(host) = operand.filter(|_| call.name == "ssh") {
        network::remote(&mut shell.survey, host);
    }

    let output = shell.subshell(|shell| {
        shell.survey.remote |= wrapper.manner == Remote;
        let mut output = String::new();
        for options in &given {
            options.values("--env-file").for_each(|it| _ = shell.survey.file(it, Access::Read));
            options.values(wrapper.directories).for_each(|it| shell.survey.enter(it));
            for script in options.values(wrapper.scripts) {
                output += &shell.spawn(
                    &format!("{script} \"$@\""),
                    std::mem::take(&mut rest),
                    call.input,
                );
            }
        }
        while let Some((name, value)) = rest.first().and_then(|word| word.split_once('='))
            && !name.contains([' ', '/'])
        {
            shell.set(name, vec![value.to_owned()]);
            rest.split_off_first();
        }
        output + &run(shell, call, rest)
    });
    Some(Outcome { output, only_reads: wrapper.manner == Plain })
}

fn run(shell: &mut Shell<'_>, call: &Call<'_>, command: &[String]) -> String {
    match (command, call.input) {
        ([], Some(script)) if has("ssh su sudo", call.name) => shell.spawn(script, &[], None),
        ([], _) => marks::unknown(),
        _ if has("ssh watch", call.name) => shell.spawn(&command.join(" "), &[], call.input),
        ([first, ..], _) if first.starts_with('-') => {
            guess_files(shell, command);
            marks::unknown()
        }
        _ => shell.run(command, call.input),
    }
}

#[test]
fn every_wrapper_tells_its_examples_apart() {
    super::check_examples(WRAPPERS.iter().map(|wrapper| wrapper.examples));
}
