//! The Tigera operator's rule for the reference of its image.

use crate::config::AwsSecurityGroups;
use crate::diagnostic::Diagnostic;

const PATH: &str = "tigera";
const NAME: &str = "operator";

pub fn operator_image(settings: &AwsSecurityGroups) -> Result<String, Diagnostic> {
    let registry = given(&settings.registry).unwrap_or("quay.io/");
    let slash = if registry.ends_with('/') { "" } else { "/" };
    let path = given(&settings.image_path).unwrap_or(PATH);
    let prefix = given(&settings.image_prefix).unwrap_or_default();
    Ok(format!(
        "{registry}{slash}{path}/{prefix}{NAME}{}",
        tag_or_digest(settings)?
    ))
}

fn given(setting: &Option<String>) -> Option<&str> {
    setting
        .as_deref()
        .filter(|text| !["", "UseDefault"].contains(text))
}

fn tag_or_digest(settings: &AwsSecurityGroups) -> Result<String, Diagnostic> {
    const KEY: &str = "`components.awsSecurityGroups.imageSet`";
    if settings.image_set.is_empty() {
        return Ok(format!(
            ":{}",
            given(&settings.version).unwrap_or("v1.34.0")
        ));
    }
    if let Some(entry) = settings
        .image_set
        .iter()
        .find(|entry| !entry.digest.starts_with("sha256:"))
    {
        let message = format!(
            "{KEY} gives {} a digest that does not start with sha256:",
            entry.image
        );
        return Err(Diagnostic::new(message).with_remedy("correct the digest"));
    }
    // Whoever pins images does not want a tag pulled in their place.
    let image = format!("{PATH}/{NAME}");
    let entry = settings
        .image_set
        .iter()
        .find(|entry| entry.image == image)
        .ok_or_else(|| {
            Diagnostic::new(format!("{KEY} lacks the image {image}")).with_remedy(format!(
                "add {{image: {image}, digest: sha256:…}}, or empty the set to pull by tag"
            ))
        })?;
    Ok(format!("@{}", entry.digest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn image(settings: &str) -> Result<String, String> {
        operator_image(&serde_yaml::from_str(settings).unwrap())
            .map_err(|diagnostic| diagnostic.message)
    }

    #[test]
    fn each_setting_replaces_its_part_of_the_reference() {
        let pinned = "imageSet: [{image: calico/node, digest: 'sha256:00'}, \
                      {image: tigera/operator, digest: 'sha256:ab'}, {image: tigera/operator, digest: 'sha256:cd'}]";
        for (settings, expected) in [
            ("{}", "quay.io/tigera/operator:v1.34.0"),
            (
                "{registry: '', imagePath: '', version: v2}",
                "quay.io/tigera/operator:v2",
            ),
            (
                "{registry: r.example/}",
                "r.example/tigera/operator:v1.34.0",
            ),
            (
                "{registry: r.example, imagePath: a/b, imagePrefix: x-}",
                "r.example/a/b/x-operator:v1.34.0",
            ),
            (
                &format!("{{imagePath: a, version: v2, {pinned}}}"),
                "quay.io/a/operator@sha256:ab",
            ),
            (
                &format!(
                    "{{registry: UseDefault, imagePath: UseDefault, imagePrefix: x-, {pinned}}}"
                ),
                "quay.io/tigera/x-operator@sha256:ab",
            ),
        ] {
            assert_eq!(image(settings).unwrap(), expected);
        }
    }

    #[test]
    fn an_image_set_never_falls_back_to_the_tag() {
        let renamed = image("{imagePath: a, imageSet: [{image: a/operator, digest: 'sha256:ab'}]}");
        assert!(
            renamed
                .unwrap_err()
                .contains("lacks the image tigera/operator")
        );
        let bare = image("imageSet: [{image: tigera/operator, digest: ab}]");
        assert!(bare.unwrap_err().contains("does not start with sha256:"));
    }
}
