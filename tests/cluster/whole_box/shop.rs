//! The shop's manifests and its image.

use std::fmt;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::BUSYBOX;
use crate::support::far_registry::FarRegistry;
use crate::support::images::{Layer, noise, sha256, write_archive};
use crate::support::objects::{Manifest, claim, object, workload};

/// A LoadBalancer's.
pub const PAGE_PORT: u16 = 80;
/// A NodePort.
pub const DATABASE_PORT: u16 = 30432;

/// Like most programs, it crashes if its image is damaged.
const PAGE: &str = r#"cd /shop; sha256sum -c sums; mkdir /www
cat /proc/sys/kernel/random/uuid >/www/started
echo "release $RELEASE of image `cat image`" >/www/index.html
exec httpd -f -p 8080 -h /www"#;

/// It answers a write only once that is synced. A write that was cut short lacks its semicolon. Closing takes it a
/// second, and it notes each run that it has closed.
const DATABASE: &str = r#"mkdir /tmp/cgi-bin; cd /tmp/cgi-bin
cat /proc/sys/kernel/random/uuid >../started
cat >write <<'END'
#!/bin/sh
printf '\n%s;' "$QUERY_STRING" >>/data/sales && sync /data/sales && printf 'Content-Type: text/plain\r\n\r\nstored'
END
cat >read <<'END'
#!/bin/sh
printf 'Content-Type: text/plain\r\n\r\n'; cat /data/sales; printf '\nend'
END
chmod +x write read
ln -s /data/closed ../closed
trap 'sleep 1; cat /tmp/started >>/data/closed; sync /data/closed /data; exit' TERM
httpd -f -p 8080 -h /tmp &
wait"#;

/// One version of the page.
#[derive(Clone, Copy, Default)]
pub struct Release {
    pub number: u32,
    pub image: u32,
    /// The image is in the registry, and not on the stick.
    pub is_pulled: bool,
}

/// What the page says.
impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "release {} of image {}", self.number, self.image)
    }
}

/// The Deployment comes first.
pub fn page(release: Release) -> Vec<Value> {
    let mut deployment = running("Deployment", "page", PAGE);
    let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
    container["image"] = image_name(release.image).into();
    if release.is_pulled {
        container["image"] = format!("{}/shop:{}", FarRegistry::ADDRESS, release.image).into();
        container["imagePullPolicy"] = "IfNotPresent".into();
    }
    container["env"] = json!([{"name": "RELEASE", "value": release.number.to_string()}]);
    container["readinessProbe"] =
        json!({"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 30});
    vec![deployment, service("page", "LoadBalancer", PAGE_PORT)]
}

pub fn database() -> Vec<Value> {
    let mut template = claim("data");
    template["spec"]["resources"]["requests"]["storage"] = "10Mi".into();
    let set = running("StatefulSet", "db", DATABASE)
        .with("/spec/serviceName", "db")
        .with("/spec/template/spec/terminationGracePeriodSeconds", 10)
        .with("/spec/volumeClaimTemplates", json!([template]))
        .with(
            "/spec/template/spec/securityContext",
            json!({"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": 2000}),
        )
        .with(
            "/spec/template/spec/containers/0/volumeMounts",
            json!([{"name": "data", "mountPath": "/data"}]),
        );
    let service = service("db", "NodePort", 5432).with("/spec/ports/0/nodePort", DATABASE_PORT);
    let from_office = json!([{"from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}]);
    let policy = object("networking.k8s.io/v1", "NetworkPolicy", "db")
        .with("/spec/podSelector/matchLabels/app", "db")
        .with("/spec/ingress", from_office);
    vec![set, service, policy]
}

/// A workload of one pod that runs a shell script. It sets no requests and no limits, as many do not.
pub fn running(kind: &str, name: &str, script: &str) -> Value {
    workload(kind, name, BUSYBOX)
        .with("/spec/template/spec/terminationGracePeriodSeconds", 1)
        .with(
            "/spec/template/spec/containers/0/command",
            json!(["/bin/sh", "-ec", script]),
        )
        .with("/spec/template/spec/containers/0/imagePullPolicy", "Never")
}

fn service(app: &str, kind: &str, port: u16) -> Value {
    let spec = json!({"type": kind, "selector": {"app": app}, "ports": [{"port": port, "targetPort": 8080}]});
    object("v1", "Service", app).with("/spec", spec)
}

pub fn image_name(number: u32) -> String {
    format!("localhost/shop:{number}")
}

/// The one file of an image's second layer.
pub fn goods(image: u32) -> String {
    format!("shop/goods-{image}")
}

pub fn write_image(file: &Path, number: u32, mebibytes: usize) {
    write_archive(file, &image_name(number), &layers(number, mebibytes));
}

/// All images share the first.
pub fn layers(number: u32, mebibytes: usize) -> [Layer; 3] {
    let (name, bytes) = (goods(number), noise(number.into(), mebibytes << 20));
    let label = number.to_string();
    let sums = format!(
        "{}  /{name}\n{}  image\n",
        sha256(&bytes),
        sha256(label.as_bytes())
    );
    [
        Layer::shell(),
        Layer::of(&[(&name, &bytes)]),
        Layer::of(&[
            ("shop/image", label.as_bytes()),
            ("shop/sums", sums.as_bytes()),
        ]),
    ]
}
