use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{anyhow, bail};
use tokio::time::{Instant, sleep};

use tokio_util::sync::CancellationToken;

use super::order::OrderError;
use super::{Exit, Manager, Service, supervisor};
use crate::status::{Board, ServiceState, ServiceStatus};

/// What happened, and how many milliseconds into the test.
#[derive(Clone)]
struct Timeline(Instant, Arc<Mutex<Vec<String>>>);

impl Timeline {
    fn new() -> Self {
        Self(Instant::now(), Arc::default())
    }

    fn note(&self, what: &str) {
        self.1
            .lock()
            .unwrap()
            .push(format!("{} {what}", self.0.elapsed().as_millis()));
    }

    fn read(&self) -> Vec<String> {
        self.1.lock().unwrap().clone()
    }

    /// Takes a second to start, and one to stop.
    fn service(&self, name: &'static str) -> Service {
        let timeline = self.clone();
        Service::new(name, move |ready, stop| {
            let timeline = timeline.clone();
            async move {
                timeline.note(&format!("start {name}"));
                sleep(Duration::from_secs(1)).await;
                ready.signal();
                stop.cancelled().await;
                timeline.note(&format!("stop {name}"));
                sleep(Duration::from_secs(1)).await;
                Ok(())
            }
        })
    }

    /// A service that never gets ready.
    fn failing(&self, name: &'static str, error: fn() -> anyhow::Error) -> Service {
        let timeline = self.clone();
        Service::new(name, move |_, _| {
            timeline.note(name);
            async move { Err(error()) }
        })
    }
}

/// The statuses as they stood before the stop.
async fn run_for(seconds: u64, services: Vec<Service>) -> Vec<ServiceStatus> {
    let board = Board::default();
    let stop = CancellationToken::new();
    let running = tokio::spawn(
        Manager::new(services, board.clone())
            .unwrap()
            .run(stop.clone()),
    );
    sleep(Duration::from_secs(seconds)).await;
    let statuses = board.subscribe().borrow().services.clone();
    stop.cancel();
    running.await.unwrap().unwrap();
    statuses
}

#[tokio::test(start_paused = true)]
async fn services_start_in_order_together_where_they_can_and_stop_in_reverse() {
    let timeline = Timeline::new();
    let services = vec![
        timeline.service("c").after("b"),
        timeline.service("b").after("a"),
        timeline.service("a"),
        timeline.service("x"),
    ];
    run_for(10, services).await;
    let mut seen = timeline.read();
    seen.sort_by_key(|line| (line.len(), line.clone()));
    let starts = ["0 start a", "0 start x"];
    assert_eq!(seen[..2], starts);
    assert_eq!(
        seen[2..],
        [
            "1000 start b",
            "10000 stop c",
            "10000 stop x",
            "11000 stop b",
            "12000 stop a",
            "2000 start c"
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn a_failing_service_backs_off_to_a_ceiling_shows_why_and_holds_its_dependents() {
    let timeline = Timeline::new();
    let services = vec![
        timeline.failing("a", || anyhow!("port in use")),
        timeline.service("b").after("a"),
    ];
    let statuses = run_for(120, services).await;
    let times = [
        0, 100, 300, 700, 1500, 3100, 6300, 12700, 25500, 51100, 81100, 111100,
    ];
    assert_eq!(timeline.read(), times.map(|time| format!("{time} a")));
    assert_eq!(
        (statuses[0].restarts, statuses[0].message.as_deref()),
        (12, Some("port in use"))
    );
    assert_eq!(statuses[1].state, ServiceState::Waiting);
}

#[tokio::test(start_paused = true)]
async fn a_restart_leaves_dependents_running() {
    let timeline = Timeline::new();
    let mut attempts = 0;
    let flaky = Service::new("a", move |ready, stop| {
        attempts += 1;
        async move {
            ready.signal();
            sleep(Duration::from_secs(2)).await;
            match attempts {
                1 => panic!("a bug"),
                2 => bail!(Exit::Restart("its config changed".into())),
                _ => stop.cancelled().await,
            }
            Ok(())
        }
    });
    let statuses = run_for(10, vec![flaky, timeline.service("b").after("a")]).await;
    assert_eq!(timeline.read(), ["0 start b", "10000 stop b"]);
    assert_eq!(
        (
            statuses[0].state,
            statuses[0].restarts,
            &statuses[0].message
        ),
        (ServiceState::Ready, 2, &None)
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_that_will_not_stop_is_dropped_at_the_limit() {
    let timeline = Timeline::new();
    let stuck = Service::new("stuck", |_, _| std::future::pending()).after("a");
    run_for(5, vec![timeline.service("a"), stuck]).await;
    assert_eq!(
        timeline.read()[1],
        format!("{} stop a", 5000 + supervisor::STOP_LIMIT.as_millis())
    );
}

#[tokio::test(start_paused = true)]
async fn a_fatal_failure_stops_the_rest_and_is_returned() {
    let fatal: fn() -> anyhow::Error = || Exit::Fatal(anyhow!("no way")).into();
    for (error, fail_fast) in [(fatal, false), (|| anyhow!("no way"), true)] {
        let timeline = Timeline::new();
        let services = vec![
            timeline.service("a"),
            timeline.failing("b", error).after("a"),
        ];
        let manager = Manager::new(services, Board::default()).unwrap();
        let manager = if fail_fast {
            manager.fail_fast()
        } else {
            manager
        };
        let outcome = manager.run(CancellationToken::new()).await;
        assert_eq!(outcome.unwrap_err().to_string(), "b failed: no way");
        assert_eq!(timeline.read(), ["0 start a", "1000 b", "1000 stop a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_can_enclose_another_or_only_stop_before_it() {
    let timeline = Timeline::new();
    let services = vec![
        timeline.service("server"),
        timeline.service("webhook").before("server"),
        timeline.service("client").stops_before("server"),
    ];
    run_for(10, services).await;
    let expected = [
        "0 start webhook",
        "0 start client",
        "1000 start server",
        "10000 stop client",
        "11000 stop server",
        "12000 stop webhook",
    ];
    assert_eq!(timeline.read(), expected);
}

#[tokio::test(start_paused = true)]
async fn only_required_services_hold_up_readiness() {
    let timeline = Timeline::new();
    let services = vec![
        timeline.service("a"),
        timeline.service("b").after("a").required_for_ready(),
        timeline.failing("optional", || anyhow!("no cgroups")),
    ];
    let manager = Manager::new(services, Board::default()).unwrap();
    let start = Instant::now();
    let ready = manager.ready();
    tokio::spawn(manager.run(CancellationToken::new()));
    let in_time = tokio::time::timeout(Duration::from_secs(60), ready).await;
    assert_eq!((in_time, start.elapsed().as_secs()), (Ok(()), 2));
}

#[tokio::test(start_paused = true)]
async fn the_status_shows_waiting_and_leaves_out_what_is_off_or_unlisted() {
    let reporting = |name, report: fn(&super::Ready)| {
        Service::new(name, move |ready, stop| async move {
            ready.signal();
            sleep(Duration::from_secs(1)).await;
            report(&ready);
            stop.cancelled().await;
            Ok(())
        })
    };
    let services = vec![
        reporting("off", super::Ready::turned_off),
        reporting("remote", super::Ready::waiting),
        reporting("unlisted", super::Ready::signal).unlisted(),
    ];
    let expected = ServiceStatus {
        name: "remote".into(),
        state: ServiceState::Waiting,
        restarts: 0,
        message: None,
    };
    assert_eq!(run_for(5, services).await, [expected]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_to_start_is_returned_in_its_own_words_and_cancels_the_token() {
    let refusing = Timeline::new().failing("a", || Exit::CannotStart(anyhow!("no way")).into());
    let stop = CancellationToken::new();
    let manager = Manager::new(vec![refusing], Board::default()).unwrap();
    let error = manager.run(stop.clone()).await.unwrap_err();
    assert_eq!(format!("{error:#}"), "no way");
    assert!(stop.is_cancelled());
}

#[test]
fn cycles_and_unknown_names_are_refused_by_name() {
    let service = |name| Service::new(name, |_, _| std::future::pending());
    let refusal = |services| Manager::new(services, Board::default()).err().unwrap();
    let ring = vec![
        service("x").after("a"),
        service("a").after("b"),
        service("b").after("c"),
        service("c").after("a"),
    ];
    assert_eq!(
        refusal(ring).to_string(),
        "services depend on each other in a cycle: a, b, c"
    );
    assert_eq!(
        refusal(vec![service("a").after("a")]),
        OrderError::Cycle(vec!["a"])
    );
    assert_eq!(
        refusal(vec![service("a").after("z")]),
        OrderError::Unknown {
            service: "a",
            missing: "z"
        }
    );
    assert_eq!(
        refusal(vec![service("a"), service("a")]),
        OrderError::Duplicate("a")
    );
}
