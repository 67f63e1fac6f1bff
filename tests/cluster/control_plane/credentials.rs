//! Raising `controlPlane.credentialsSerial` ends the kubeconfigs that were printed before.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::{Value, json};

use crate::control_plane_faults::Damage;
use crate::support::objects::config_map;
use crate::support::{Api, Daemon, Sandbox, eventually, mentions, setting};

pub fn set_serial(sandbox: &Sandbox, serial: impl Into<Value>) {
    sandbox.configure(json!({"controlPlane": {"credentialsSerial": serial.into()}}));
}

pub fn print_kubeconfig(sandbox: &Sandbox, name: &str) -> PathBuf {
    let printed = sandbox.run(&["kubeconfig"]).succeeds().stdout;
    sandbox.write(sandbox.root.join(name), printed)
}

#[track_caller]
pub fn await_answer(kubeconfig: &Path, code: u16) {
    eventually(&format!("{kubeconfig:?} gets {code}"), || {
        let answer = Api::connect(kubeconfig).send("GET", "/api/v1/namespaces", &Value::Null);
        (answer.code == code).then_some(()).ok_or(answer.code)
    });
}

#[test]
fn an_ended_kubeconfig_stays_ended_after_a_kill_a_lowered_serial_and_a_restore() {
    let sandbox = Sandbox::embedded();
    sandbox.declare("app.yaml", [config_map("a", "1")]);
    let mut daemon = sandbox.launch();
    let uid = sandbox.api().uid("ConfigMap/a");
    sandbox.run(&["backup", "early.tar.gz"]).succeeds();
    let leaked = print_kubeconfig(&sandbox, "leaked");
    await_answer(&leaked, 200);

    set_serial(&sandbox, 1);
    await_answer(&leaked, 401);
    let second = print_kubeconfig(&sandbox, "second");
    await_answer(&second, 200);
    sandbox.declare("app.yaml", [config_map("a", "2")]);
    sandbox.api().await_value("a", "2");

    // Each kill falls somewhere in the issuing of the next serial's credentials.
    let mut rng = fastrand::Rng::with_seed(setting("TRUEUP_TEST_SEED", 1));
    for serial in 2..7 {
        set_serial(&sandbox, serial);
        daemon.kill();
        daemon = Daemon::spawn(sandbox.command(["run"]), &sandbox.log_file);
        let note = sandbox.state_dir.join("credentials-serial");
        let is_noted = || {
            fs::read_to_string(&note)
                .unwrap()
                .ends_with(&format!("\n{serial}"))
        };
        eventually("the serial is noted", is_noted);
        // Not a wait: it moves the kill through the replacement of the credentials.
        std::thread::sleep(Duration::from_millis(rng.u64(..40)));
    }
    daemon.kill();
    Damage::Zeroed.strike(&sandbox.state_dir.join("credentials-serial"));
    let daemon = sandbox.launch();
    await_answer(&second, 401);
    assert_eq!(sandbox.api().uid("ConfigMap/a"), uid);
    let last = print_kubeconfig(&sandbox, "last");
    sandbox.run(&["backup", "late.tar.gz"]).succeeds();
    daemon.stop();

    set_serial(&sandbox, Value::Null);
    for backup in ["early.tar.gz", "late.tar.gz"] {
        sandbox.run(&["restore", backup]).succeeds();
        let daemon = sandbox.start();
        await_answer(&last, 200);
        await_answer(&leaked, 401);
        assert!(mentions(&sandbox.status()["notices"], "6 stays in force"));
        daemon.stop();
        // The next restore is as on a spare.
        fs::remove_dir_all(&sandbox.state_dir).unwrap();
    }
}
