//! `sentinel demo`.

use sentinel_testkit::Run;

use crate::{as_each_user, assert_has};

#[test]
fn the_demo_plays_its_four_scenes_and_touches_nothing_of_the_persons() {
    as_each_user(|machine| {
        machine.configure("this: [is broken");
        let scratch = machine.write("../scratch/.keep", "").with_file_name("");
        let files = || machine.unconfined("find .. | sort").stdout;
        let before = files();
        let mut demo = machine.sentinel(&["demo"]);
        let shown = demo.env("TMPDIR", scratch).env("SENTINEL_HOME", machine.state());
        let shown = shown.run().succeeds().stdout;
        for part in ["a script, not an AI", "denied", "+retries = 5", "restore app.conf", "valid"] {
            assert_has(&shown, part);
        }
        assert!(!shown.rsplit("$ sentinel").next().unwrap().contains(": ok"), "{shown}");
        assert_eq!(files(), before);
    });
}
