//! The policy that `init` writes.

/// A stack whose hosts the starter policy lists. Nothing else differs.
#[derive(Clone, Copy, Debug)]
pub enum Workload {
    GoogleWorkspace,
    Microsoft365,
}

const TEMPLATE: &str = include_str!("starter.yaml");
const HOSTS_END: &str = "\n  forbid:";

impl Workload {
    fn hosts(self) -> &'static str {
        match self {
            Self::GoogleWorkspace => {
                "accounts.google.com oauth2.googleapis.com www.googleapis.com admin.googleapis.com \
                 calendar.googleapis.com chat.googleapis.com docs.googleapis.com drive.googleapis.com \
                 gmail.googleapis.com people.googleapis.com sheets.googleapis.com slides.googleapis.com \
                 developers.google.com"
            }
            Self::Microsoft365 => {
                "login.microsoftonline.com graph.microsoft.com outlook.office.com outlook.office365.com \
                 *.sharepoint.com learn.microsoft.com"
            }
        }
    }
}

pub(crate) fn text(workload: Option<Workload>) -> String {
    let hosts = workload.map_or("", Workload::hosts).split_whitespace();
    let lines: String = hosts.map(|host| format!("      - \"{host}\"\n")).collect();
    TEMPLATE.replacen(HOSTS_END, &format!("{lines}{HOSTS_END}"), 1)
}
