//! Reads a kubeconfig as kubectl does. kube's own reader would bring a third YAML parser, and its errors quote keys.

use std::path::Path;

use anyhow::anyhow;
use kube::config::Kubeconfig;

use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, RepeatedKeys, decode};

/// The keys whose values may be numbers or booleans. All else is text, even with no quotes.
const TYPED_KEYS: &[&str] = &[
    "colors",
    "disable-compression",
    "extension",
    "insecure-skip-tls-verify",
    "provideClusterInfo",
];

/// Reads a kubeconfig. Several documents are merged, and the earlier wins. Blocks.
pub fn read(path: &Path) -> anyhow::Result<Kubeconfig> {
    let text = decode(std::fs::read(path)?).map_err(|error| invalid(&error))?;
    let reader = Reader {
        secret: true,
        repeated_keys: RepeatedKeys::LastWins,
        typed_keys: Some(TYPED_KEYS),
        ..Reader::new(path.to_string_lossy(), "")
    };
    let documents = reader.values(&text).map_err(|errors| invalid(&errors[0]))?;
    let merged = documents
        .into_iter()
        .try_fold(Kubeconfig::default(), |earlier, document| {
            earlier.merge(serde_json::from_value(document).ok()?).ok()
        });
    let mut file = merged.ok_or_else(|| anyhow!("it is not a valid kubeconfig"))?;
    resolve_paths(&mut file, path.parent().unwrap_or(path));
    Ok(file)
}

fn invalid(error: &Diagnostic) -> anyhow::Error {
    anyhow!("it is not a valid kubeconfig: {error}")
}

/// A relative path starts at the kubeconfig's folder.
fn resolve_paths(file: &mut Kubeconfig, folder: &Path) {
    let mut paths = Vec::new();
    for cluster in file
        .clusters
        .iter_mut()
        .flat_map(|named| &mut named.cluster)
    {
        paths.extend(&mut cluster.certificate_authority);
    }
    for user in file
        .auth_infos
        .iter_mut()
        .flat_map(|named| &mut named.auth_info)
    {
        paths.extend(&mut user.client_certificate);
        paths.extend(&mut user.client_key);
        paths.extend(&mut user.token_file);
        // A bare name is looked for on PATH.
        let plugin = user.exec.as_mut().and_then(|exec| exec.command.as_mut());
        paths.extend(plugin.filter(|command| command.contains('/')));
    }
    for path in paths {
        *path = folder.join(&path).to_string_lossy().into_owned();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read_text(text: &str) -> (String, anyhow::Result<Kubeconfig>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config");
        std::fs::write(&path, text).unwrap();
        (folder.path().display().to_string(), read(&path))
    }

    #[test]
    fn relative_paths_start_at_the_file_and_a_bare_plugin_stays_bare() {
        let (folder, file) = read_text(
            "\u{feff}clusters: null\r\nusers:\r\n\
             - {name: a, user: {client-key: pki/key, tokenFile: /token, exec: {command: aws}}}\r\n\
             - {name: b, user: {exec: {command: bin/login}}}\r\n",
        );
        let users: Vec<_> = file
            .unwrap()
            .auth_infos
            .into_iter()
            .flat_map(|it| it.auth_info)
            .collect();
        let plugin = |index: usize| users[index].exec.clone().unwrap().command.unwrap();
        assert_eq!(users[0].client_key, Some(format!("{folder}/pki/key")));
        assert_eq!(users[0].token_file.as_deref(), Some("/token"));
        assert_eq!(
            [plugin(0), plugin(1)],
            ["aws".into(), format!("{folder}/bin/login")]
        );
    }

    #[test]
    fn text_that_looks_like_a_number_needs_no_quotes() {
        let (_, file) = read_text(
            "current-context: 007\n\
             clusters: [{name: 1.10, cluster: {insecure-skip-tls-verify: yes}}]\n\
             users: [{name: no, user: {exec: {args: [--ttl, 60]}}}]\n",
        );
        let mut file = file.unwrap();
        assert_eq!(file.current_context.as_deref(), Some("007"));
        let (cluster, user) = (file.clusters.remove(0), file.auth_infos.remove(0));
        assert_eq!([cluster.name, user.name], ["1.10", "no"]);
        assert_eq!(
            cluster.cluster.unwrap().insecure_skip_tls_verify,
            Some(true)
        );
        let plugin = user.auth_info.unwrap().exec.unwrap();
        assert_eq!(plugin.args.unwrap(), ["--ttl", "60"]);
    }

    #[test]
    fn only_switches_and_extensions_are_not_text() {
        let (_, file) = read_text(
            "preferences: {colors: true}\n\
             clusters:\n\
             - name: a\n  cluster:\n    tls-server-name: 10\n    disable-compression: true\n    \
             extensions: [{name: 1, extension: {limits: [{ttl: 60}]}}]\n\
             users:\n\
             - {name: a, user: {auth-provider: {name: oidc, config: {client-id: 42}}}}\n\
             - {name: b, user: {exec: {provideClusterInfo: true}}}\n",
        );
        let file = serde_json::to_value(file.unwrap()).unwrap();
        let (cluster, users) = (&file["clusters"][0]["cluster"], &file["users"]);
        assert_eq!(cluster["tls-server-name"], "10");
        assert_eq!(
            cluster["extensions"][0]["extension"]["limits"][0]["ttl"],
            60
        );
        assert_eq!(
            users[0]["user"]["auth-provider"]["config"]["client-id"],
            "42"
        );
        assert_eq!(users[1]["user"]["exec"]["provideClusterInfo"], true);
    }

    #[test]
    fn several_documents_are_merged() {
        let (_, file) =
            read_text("current-context: a\n---\ncurrent-context: b\nusers: [{name: u}]\n");
        let file = file.unwrap();
        assert_eq!(file.current_context.as_deref(), Some("a"));
        assert_eq!(file.auth_infos[0].name, "u");
    }

    #[test]
    fn an_error_gives_the_line_and_none_of_its_text() {
        let (_, file) = read_text("users:\n- user:\n    token: hunter2: x\n");
        let error = format!("{:#}", file.unwrap_err());
        assert!(
            error.contains("config:3") && !error.contains("hunter2"),
            "{error}"
        );
        let (_, file) = read_text("users: hunter2");
        assert!(!format!("{:#}", file.unwrap_err()).contains("hunter2"));
    }
}
