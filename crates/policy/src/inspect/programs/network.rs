//! Programs that connect to the hosts named in their arguments.

use super::{Call, Options, Outcome, has};
use crate::Access;
use crate::inspect::hosts::{is_url, remote_host, scheme_port};
use crate::inspect::shell::Shell;
use crate::inspect::survey::Survey;

const CURL_TEXT: &str = "-H --header -X --request -A --user-agent -u --user -e --referer -m \
    --max-time --connect-timeout -w --write-out --retry --retry-delay --retry-max-time -r --range \
    -C --continue-at --max-redirs --limit-rate --data-raw --form-string -b --cookie --cacert -E \
    --cert --key --proto --oauth2-bearer --output-dir --noproxy -U --proxy-user --aws-sigv4 \
    --netrc-file --unix-socket --max-filesize -z -y -Y --interface --url-query";
const CURL_DATA: &str = "-d --data --data-binary --data-ascii --data-urlencode --json -F --form";
const CURL_READS: &str = "-T --upload-file -K --config";
const CURL_WRITES: &str = "-o --output -D --dump-header -c --cookie-jar --trace --stderr";
const CURL_HOSTS: &str = "--url -x --proxy --socks5 --socks5-hostname --preproxy";
const CURL_DETOURS: &str = "--resolve --connect-to";

/// Ports and hosts where `DELETE` drops an index, a database or a repository.
const DATA_STORES: &str =
    ":9200/ :5984/ :6333/ :8983/ :7700/ //api.github.com/repos/ .googleapis.com/";

const WGET_TEXT: &str = "-t --tries -T --timeout -U --user-agent --header --post-data --body-data \
    --method --user --password -w --wait -l --level -A -R -e -P --directory-prefix";
const WGET_READS: &str = "-i --input-file --post-file --body-file";
const WGET_WRITES: &str = "-O --output-document -o --output-file -a";

/// Programs that fetch or send what a URL among their arguments names.
const URL_USERS: &str = "pip pip3 uv npm pnpm yarn bun cargo gem go composer helm kubectl svn hg \
    aria2c axel lynx w3m links yt-dlp httrack websocat wscat ab hey wrk lftp";

pub(super) fn judge(shell: &mut Shell<'_>, call: &Call<'_>) -> Option<Outcome> {
    let survey = &mut shell.survey;
    match call.name {
        "curl" => curl(survey, call.arguments),
        "wget" => {
            let options = Options::parse(call.arguments, &[WGET_TEXT, WGET_READS, WGET_WRITES]);
            open(survey, &options, WGET_READS, WGET_WRITES);
            options.operands.iter().for_each(|url| survey.contact(url, 80));
            if options.has("-i --input-file") {
                survey.contact("", 80);
            }
        }
        "http" | "https" | "xh" | "xhs" => {
            let options = Options::parse(call.arguments, &["-a --auth -o --output -A --timeout"]);
            open(survey, &options, "", "-o --output");
            let is_method = |it: &&&str| has("GET POST PUT PATCH DELETE HEAD OPTIONS", it);
            let mut operands = options.operands.iter().skip_while(is_method);
            operands.next().filter(|it| !it.starts_with(':')).inspect(|it| survey.contact(it, 80));
            operands.filter_map(|it| it.split_once('@')).for_each(|(_, file)| survey.guess(file));
        }
        "nc" | "ncat" | "netcat" | "telnet" | "ftp" => {
            let options = Options::parse(call.arguments, &["-w -p -q -i -s -x -X -e -c"]);
            let port = options.operands.get(1).and_then(|port| port.parse().ok());
            let host = options.operands.first().filter(|_| !options.has("-l --listen"));
            host.inspect(|host| survey.contact(host, port.unwrap_or(23)));
        }
        "sftp" | "mosh" => {
            let options = Options::parse(call.arguments, &["-i -P -o -F -J -b"]);
            options.operands.first().inspect(|host| remote(survey, host));
        }
        "ping" | "ping6" | "traceroute" | "dig" | "nslookup" | "host" | "whois" | "nmap" => {
            let options = Options::parse(call.arguments, &["-c -W -w -i -t -p"]);
            let hosts = options.operands.iter().filter(|it| it.contains('.'));
            hosts.for_each(|host| survey.contact(host, 443));
        }
        "socat" => {
            for address in call.arguments.iter().filter_map(|it| it.split(',').next()) {
                let (kind, rest) = address.split_once(':').unwrap_or(("file", address));
                match kind.to_ascii_lowercase().trim_end_matches(['4', '6']) {
                    "tcp" | "udp" | "ssl" | "openssl" | "tcp-connect" => survey.contact(rest, 0),
                    _ => survey.guess(rest),
                }
            }
        }
        "openssl" => {
            let reads = "-in -inkey -key -signkey -CAkey";
            let options = Options::parse(call.arguments, &["-connect -out -keyout -subj", reads]);
            open(survey, &options, reads, "-out -keyout");
            options.values("-connect").for_each(|host| survey.contact(host, 443));
            options.operands.iter().for_each(|word| survey.guess(word));
        }
        _ => return None,
    }
    Some(Outcome::new(false))
}

fn curl(survey: &mut Survey<'_>, arguments: &[String]) {
    let valued = [CURL_TEXT, CURL_DATA, CURL_READS, CURL_WRITES, CURL_HOSTS, CURL_DETOURS];
    let options = Options::parse(arguments, &valued);
    open(survey, &options, CURL_READS, CURL_WRITES);
    for data in options.values(CURL_DATA).chain(options.values("-H --header")) {
        let is_field =
            |name: &str| name.trim_end_matches('=').chars().all(|it| !"= {\":&".contains(it));
        if let Some((_, file)) = data.split_once(['@', '<']).filter(|(name, _)| is_field(name)) {
            survey.file(file.split(';').next().unwrap_or(file), Access::Read);
        }
    }
    if !options.has("--unix-socket") {
        let urls = options.operands.iter().copied().chain(options.values(CURL_HOSTS));
        urls.for_each(|url| survey.contact(url, 80));
    }
    let holds_data = |url: &&str| DATA_STORES.split(' ').any(|store| url.contains(store));
    if options.values("-X --request").any(|it| it.eq_ignore_ascii_case("DELETE"))
        && options.operands.iter().any(holds_data)
    {
        survey.destructive("the request deletes stored data");
    }
    if options.has(CURL_DETOURS) || options.has("-K --config") {
        survey.contact("", 80);
    }
}

fn open(survey: &mut Survey<'_>, options: &Options<'_>, reads: &str, writes: &str) {
    options.values(reads).for_each(|file| _ = survey.file(file, Access::Read));
    options.values(writes).for_each(|file| _ = survey.file(file, Access::Write));
}

/// Records a connection to a URL, to `[user@]host:path` or to `[user@]host`.
pub(super) fn remote(survey: &mut Survey<'_>, address: &str) {
    survey.contact(remote_host(address).unwrap_or(address), 22);
}

/// Records the URLs given to a package manager or a downloader.
pub(super) fn sources(survey: &mut Survey<'_>, call: &Call<'_>) {
    if !has(URL_USERS, call.name) || call.arguments.first().is_some_and(|it| has("run test", it)) {
        return;
    }
    for argument in call.arguments {
        let value = argument.split_once('=').filter(|it| it.0.starts_with('-'));
        let value = value.map_or(argument.as_str(), |(_, value)| value);
        if is_url(value) && value.split(':').next().and_then(scheme_port).is_some() {
            survey.contact(value, 443);
        }
    }
}
