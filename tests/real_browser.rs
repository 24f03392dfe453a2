//! The pages in a real Chromium, found on the PATH: `cargo test --test e2e real_browser --
//! --ignored`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::*;

const HOSTILE: &str = "</title></style><script>top.ran=1</script><img/src=/leak/onerror=top.\
                       ran=1>\"'<svg/onload=top.ran=1>";
/// Holds the page in a frame, and writes down what it finds there.
const PROBE: &str = r#"<link rel="icon" href="data:,"><body><iframe src="/page" style="width: WIDTHpx; height: 900px" onload="
  const page = this.contentDocument, root = page.documentElement;
  const isDrawn = chart => chart.getBoundingClientRect().width > 200 && [...chart.querySelectorAll('polyline[stroke-width=\'2\'], circle, i')].length > 0;
  const hides = [...page.querySelectorAll('main > .wide')].some(table => table.scrollWidth > table.clientWidth);
  page.querySelectorAll('details').forEach(fold => fold.open = true);
  document.title = JSON.stringify({
    hides, charts: page.querySelectorAll('svg, .shifts').length, drawn: [...page.querySelectorAll('svg, .shifts')].filter(isDrawn).length,
    ran: !!window.ran, active: page.querySelectorAll('script, img').length, shows: page.body.innerText.includes('top.ran=1'),
    overflows: root.scrollWidth > root.clientWidth,
  });"></iframe>"#;

/// What the probe found, and the paths that were asked for.
fn open(page: &str, width: u32) -> (Value, Vec<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let asked = Arc::new(Mutex::new(Vec::new()));
    let address = listener.local_addr().unwrap();
    let log = asked.clone();
    let page = page.to_owned();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else {
                continue;
            };
            let body = if path == "/page" {
                page.clone()
            } else {
                PROBE.replace("WIDTH", &width.to_string())
            };
            log.lock().unwrap().push(path.to_owned());
            let _ = write!(
                stream,
                "HTTP/1.0 200 OK\r\ncontent-type: text/html\r\n\r\n{body}"
            );
        }
    });
    let profile = TempDir::new().unwrap();
    let mut chromium = Command::new("chromium");
    chromium.args(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
         --disable-component-update --disable-sync --no-proxy-server --enable-logging=stderr \
         --dump-dom"
            .split(' '),
    );
    chromium.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    chromium
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .arg(format!("http://{address}/"));
    let mut browser = Process::start(chromium);
    assert_eq!(browser.wait(), 0, "{}", browser.stderr());
    // The page's own policy forbids every request, so one that it tried shows here too.
    assert!(
        !browser.stderr().contains("CONSOLE"),
        "{}",
        browser.stderr()
    );
    let found = serde_json::from_str(
        browser
            .stdout()
            .split_once("<title>")
            .unwrap()
            .1
            .split_once("</title>")
            .unwrap()
            .0,
    )
    .unwrap();
    (found, asked.lock().unwrap().clone())
}

#[test]
#[ignore = "needs chromium"]
fn each_page_draws_its_charts_asks_for_nothing_and_keeps_hostile_names_inert() {
    let folder = TempDir::new().unwrap();
    let [matrix, search] = ["matrix", "search"].map(|name| {
        let stored = std::fs::read(format!(
            "{}/tests/stored/format-1-{name}.json",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        let mut run: Value = serde_json::from_slice(&stored).unwrap();
        run["target"]["model"] = HOSTILE.into();
        run["agents"][0]["name"] = HOSTILE.into();
        run["setup"]["launch_command"] = HOSTILE.into();
        run["workload"]["slo"] = HOSTILE.into();
        run["cells"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .filter(|_| name == "search")
            .for_each(|cell| cell["workload"] = HOSTILE.into());
        file(&folder, name, run.to_string())
    });
    let stored = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stored/format-1-matrix.json"
    );
    for words in [
        format!("report {matrix}"),
        format!("report {search}"),
        format!("compare {stored} {matrix}"),
        format!("plan {search} --demand 10/s,50/s,20/s --replicas 1 --gpus-per-replica 1"),
    ] {
        let page = said(&format!("{words} --format html")).1;
        for width in [1280, 360] {
            let (found, asked) = open(&page, width);
            assert!(
                number(&found["charts"]) > 0.0 && asked == ["/", "/page"],
                "{words}: {found} {asked:?}"
            );
            assert_eq!(
                found,
                json!({
                    "charts": found["charts"],
                    "drawn": found["charts"],
                    "ran": false,
                    "active": 0,
                    "shows": true,
                    "overflows": false,
                    "hides": false,
                }),
                "{words}"
            );
        }
    }
}
