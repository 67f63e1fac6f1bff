//! The client against servers on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

use http::Method;

use super::*;
use crate::config::HttpUrl;
use crate::supervise::command;

/// Gives one answer to each of its first requests. Returns its URL, and the heads of the requests.
pub fn serve(answers: Vec<(String, Vec<u8>)>) -> (String, mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (sender, requests) = mpsc::channel();
    std::thread::spawn(move || {
        for ((head, body), mut stream) in answers.into_iter().zip(listener.incoming().flatten()) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let _ = sender.send(lines.take_while(|line| !line.is_empty()).collect());
            let head = format!("HTTP/1.1 {head}\r\nConnection: close\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    (url, requests)
}

pub fn ok(body: impl Into<Vec<u8>>) -> (String, Vec<u8>) {
    ("200 OK".into(), body.into())
}

fn get(client: &Client, url: &str) -> Result<Response, Failure> {
    let url = HttpUrl::try_from(url.to_owned()).unwrap();
    client.send(&Request::new(Method::GET, &url))
}

#[test]
fn credentials_follow_a_redirect_only_within_the_server_that_was_asked() {
    let to = |location: &str| (format!("307 Moved\r\nLocation: {location}"), Vec::new());
    let (other, at_other) = serve(vec![to("/again"), ok("far")]);
    let (asked, at_asked) = serve(vec![to("/near"), ok("near"), to(&other)]);
    let client = Client {
        credentials: Credentials::parse("sesame"),
        ..Client::default()
    };
    for (body, has_left) in [("near", false), ("far", true)] {
        let response = get(&client, &asked).unwrap();
        assert_eq!(response.body, body.as_bytes());
        assert_eq!(response.head.has_left_server, has_left);
    }
    let with_token = |requests: mpsc::Receiver<String>| -> Vec<_> {
        requests.iter().map(|it| it.contains("sesame")).collect()
    };
    assert_eq!(with_token(at_asked), [true; 3]);
    assert_eq!(with_token(at_other), [false; 2]);
}

#[test]
fn a_failure_has_its_kind_and_no_query() {
    let kind = |url: String| {
        let failure = get(&Client::default(), &(url + "/?sesame")).err().unwrap();
        assert!(!failure.to_string().contains("sesame"), "{failure}");
        failure.kind()
    };
    let (url, requests) = serve(vec![ok(vec![0; 5 << 20])]);
    assert_eq!(kind(url.clone()), FailureKind::TooLarge);
    assert_eq!(requests.iter().count(), 1);
    assert_eq!(kind(url), FailureKind::Other);

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stream = listener.accept().unwrap().0;
        stream.write_all(b"HTTP/1.1 400 Bad\r\n\r\n").unwrap();
        std::io::copy(&mut stream, &mut std::io::sink())
    });
    assert_eq!(kind(url), FailureKind::NotTls);
}

/// OpenSSL makes each certificate and serves it. The page redirects to plain HTTP, which shows that TLS has worked.
#[test]
fn certificates_as_openssl_makes_them_are_trusted_for_their_own_name_only() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"
        key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        own() { n=$1; shift; openssl req -x509 $key -keyout $n.key -out $n.crt "$@"; }
        issue() {
            n=$1; openssl req $key -keyout $n.key -subj /CN=$2 -out $n.csr; shift 2
            openssl x509 -req -in $n.csr -CA ca.crt -CAkey ca.key -out $n.crt "$@"
        }
        own ca -subj /CN=ca; own namesake -subj /CN=ca; own bare -subj /CN=127.0.0.1
        own named -subj /CN=a -addext subjectAltName=IP:127.0.0.1
        own misnamed -subj /CN=127.0.0.1 -addext subjectAltName=DNS:b.test
        echo subjectAltName=IP:127.0.0.1 > usual; echo extendedKeyUsage=clientAuth > client
        issue usual a -extfile usual; issue client 127.0.0.1 -extfile client
        issue v1 127.0.0.1; issue other b.test; issue old 127.0.0.1 -days -1
        printf 'HTTP/1.0 302 Found\r\nLocation: http://127.0.0.1/\r\n\r\n' > page"#;
    let mut sh = command("sh");
    let made = sh.args(["-ec", script]).current_dir(&folder).output();
    assert!(made.as_ref().unwrap().status.success(), "{made:?}");
    const TRUSTED: &str = "does not use HTTPS";
    for (served, ca_file, expected) in [
        ("usual", "ca", TRUSTED),
        ("named", "named", TRUSTED),
        ("bare", "bare", TRUSTED),
        ("v1", "ca", TRUSTED),
        ("usual", "named", "no known authority"),
        ("named", "ca", "`caFile`"),
        ("v1", "namesake", "`caFile`"),
        ("misnamed", "misnamed", "another name"),
        ("other", "ca", "another name"),
        ("old", "ca", "has expired"),
        ("client", "ca", "is not trusted"),
    ] {
        for version in ["-tls1_2", "-tls1_3"] {
            let flags = format!(
                "s_server -HTTP -accept 127.0.0.1:0 -naccept 2 {version} -cert {served}.crt -key {served}.key"
            );
            let mut server = command("openssl");
            server.args(flags.split(' ')).current_dir(&folder);
            server.stdout(Stdio::piped()).stderr(Stdio::null());
            let mut server = server.spawn().unwrap();
            let mut lines = BufReader::new(server.stdout.take().unwrap()).lines();
            let url =
                |line: String| Some(format!("https://{}/page", line.strip_prefix("ACCEPT ")?));
            let url = lines.find_map(|line| url(line.unwrap())).unwrap();
            let client = Client {
                ca_file: Some(folder.path().join(format!("{ca_file}.crt"))),
                ..Client::default()
            };
            let said = get(&client, &url).err().map(|failure| failure.to_string());
            let at_pod = call_pod(&url, &[], Duration::from_secs(60));
            server.kill().unwrap();
            server.wait().unwrap();
            let case = format!("{served} under {ca_file}, {version}: {said:?}");
            assert!(said.is_some_and(|it| it.contains(expected)), "{case}");
            assert_eq!(at_pod, Ok(()), "{case}");
        }
    }
}
