//! Interactive programs under `sentinel exec`, started from a real shell on a real terminal.

use sentinel_testkit::{Machine, Terminal};

use crate::{as_each_user, assert_has, machine};

const PROMPT: &str = "ready> ";

fn shell(machine: &Machine) -> Terminal {
    let mut terminal = Terminal::start(machine, &["bash", "--norc", "--noediting", "-i"]);
    terminal.expect(PROMPT);
    terminal
}

#[test]
fn a_program_has_a_terminal_that_follows_the_real_one() {
    as_each_user(|machine| {
        let script = "trap 'stty size; exit 5' WINCH; tty; stty size; read name </dev/tty; echo hello $name; sleep 600 & wait";
        let mut terminal = Terminal::start(machine, &["sentinel", "exec", "sh", "-c", script]);
        terminal.expect("/dev/pts/0\r\n24 80\r\n");
        terminal.send("wrong\x15ann\r");
        terminal.expect("hello ann\r\n");
        terminal.resize(50, 132);
        terminal.expect("50 132\r\n");
        assert_eq!(terminal.wait().code(), Some(5));
        assert!(terminal.is_cooked());
    });
}

#[test]
fn control_c_stops_the_program_and_the_script_around_it() {
    let machine = machine();
    let mut terminal = shell(&machine);
    terminal.send("bash -c 'sentinel exec sh -c \"echo be\"\"gun; exec sleep 600\"; echo carried\"\"on'; echo status=$?\n");
    terminal.expect("begun");
    terminal.send("\x03");
    assert!(!terminal.expect(PROMPT).contains("carriedon"));
    assert!(terminal.is_cooked());
}

#[test]
fn control_z_suspends_and_fg_resumes() {
    let machine = machine();
    let mut terminal = shell(&machine);
    terminal.send("sentinel exec sh -c 'echo be\"\"gun; read line; echo got=$line'\n");
    terminal.expect("begun");
    terminal.send("\x1a");
    assert_has(&terminal.expect(PROMPT), "Stopped");
    assert!(terminal.is_cooked());
    terminal.send("fg\n");
    terminal.expect("read line");
    terminal.send("again\n");
    terminal.expect("got=again");
}

#[test]
fn a_shell_inside_has_job_control() {
    let machine = machine();
    let mut terminal =
        Terminal::start(&machine, &["sentinel", "exec", "--env", "PS1", "bash", "--norc", "-i"]);
    assert!(!terminal.expect(PROMPT).contains("job control"));
    terminal.send("sh -c 'echo be\"\"gun; exec sleep 600'\r");
    terminal.expect("begun");
    terminal.send("\x1a");
    assert_has(&terminal.expect(PROMPT), "Stopped");
    terminal.send("kill -9 %1; wait; exit 3\r");
    terminal.expect("exit 3");
    terminal.send("exit 3\r");
    assert_eq!(terminal.wait().code(), Some(3));
}

#[test]
fn in_a_pipeline_the_keyboard_is_taken_only_when_the_program_asks() {
    let machine = machine();
    let mut terminal = shell(&machine);
    terminal.send("sentinel exec sh -c 'echo; until test -e got; do sleep .01; done' | { read; echo be\"\"gun; head -1 </dev/tty >a; mv a got; }\n");
    terminal.expect("begun");
    terminal.send("for the neighbour\n");
    terminal.expect(PROMPT);
    assert_eq!(machine.read("got").unwrap(), "for the neighbour\n");

    terminal.send("sentinel exec sh -c 'echo be\"\"gun >&2; head -1' | tr a-z A-Z\n");
    terminal.expect("begun\r\n");
    terminal.send("for the program\n");
    terminal.expect("FOR THE PROGRAM\r\n");
}

#[test]
fn a_background_program_cannot_read_the_persons_keys() {
    let machine = machine();
    let mut terminal = shell(&machine);
    terminal.send("set -b; sentinel exec sh -c 'head -1 >stolen' &\n");
    terminal.expect("Stopped");
    terminal.send("echo typed\"\"later; kill -9 %1\n");
    terminal.expect("typedlater");
    assert_eq!(machine.read("stolen").unwrap(), "");
}

#[test]
fn a_full_screen_program_draws_and_reads_single_keys() {
    let machine = machine();
    let program = "import curses; print('got', curses.wrapper(lambda screen: (screen.addstr(9, 9, 'drawn'), screen.getkey())[1]))";
    let mut terminal = Terminal::start(
        &machine,
        &["sentinel", "exec", "--env", "TERM=xterm", "python3", "-c", program],
    );
    terminal.expect("drawn");
    terminal.send("\x1bOA");
    terminal.expect("got KEY_UP");
    assert!(terminal.wait().success() && terminal.is_cooked());
}
