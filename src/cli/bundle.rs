//! `trueup bundle`

use std::path::{Path, PathBuf};

use anyhow::Context as _;

use super::context::{BadConfig, Context};
use super::diagnostics::{Level, describe};
use super::exit::CommandExit;
use super::output::{self, OutputFormat, Screen, escape};
use super::view::count;
use crate::check;
use crate::config::SourceKind;
use crate::diagnostic::Diagnostic;
use crate::sources::bundle::{self, Contents, Recipe};

/// Write or check a signed bundle, for offline nodes
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup bundle create --dir fleet --serial 7 --sign-key key site.tar
  trueup bundle verify /media/usb/site.tar")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Pack the folder given with --dir, images and programs into one signed file
    #[command(after_help = "\
Examples:
  trueup bundle create --dir . --image app.tar --serial 7 --sign-key key a.tar")]
    Create(CreateArgs),
    /// Check a bundle's signature and contents, and list them
    #[command(after_help = "\
Examples:
  trueup bundle verify --allowed-signers allowed_signers site.tar")]
    Verify(VerifyArgs),
}

#[derive(clap::Args)]
struct CreateArgs {
    /// An image archive, as from `docker save`; repeatable
    #[arg(long = "image", value_name = "ARCHIVE")]
    images: Vec<PathBuf>,
    /// A folder of programs, such as kubelet or trueup; repeatable
    #[arg(long, value_name = "DIR")]
    programs: Vec<PathBuf>,
    /// A node takes it only if this is above the last one's
    #[arg(long, value_name = "N")]
    serial: u64,
    /// The SSH key that signs it
    #[arg(long, value_name = "SSH_KEY")]
    sign_key: PathBuf,
    /// Let only a source of this name take it
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
    /// Where to write it
    file: PathBuf,
}

#[derive(clap::Args)]
struct VerifyArgs {
    /// Who may have signed it; default: as for the config's bundles
    #[arg(long, value_name = "FILE")]
    allowed_signers: Option<PathBuf>,
    /// The bundle
    file: PathBuf,
}

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    match args.action {
        Action::Create(args) => create(&args, context)?,
        Action::Verify(args) => verify(&args, context)?,
    }
    Ok(CommandExit::Success)
}

fn create(args: &CreateArgs, context: &Context) -> anyhow::Result<()> {
    let [directory] = &context.flags.directories[..] else {
        let error = Diagnostic::new("a bundle holds one folder").with_remedy("give one --dir");
        return Err(BadConfig(vec![error]).into());
    };
    let recipe = Recipe {
        directory,
        images: &args.images,
        programs: &args.programs,
        serial: args.serial,
        source: args.source.as_deref(),
        sign_key: &args.sign_key,
    };
    bundle::create(&recipe, &args.file)?;
    let contents = read(&args.file, &[])?;
    // The config only says where Helm and kustomize are, so a bundle is made without it too.
    if let Ok(config) = context.config() {
        let warnings = context.as_daemons_user(&config, || {
            Ok(check::unbundled_images(directory, &args.images, &config))
        })?;
        output::eprint(&describe(Level::Warning, &warnings, Screen::stderr()));
    }
    match context.output {
        OutputFormat::Json => output::print_json(&contents),
        OutputFormat::Text => {
            let file = args.file.to_string_lossy();
            output::print(format!("Wrote {}: {}\n", escape(&file), summary(&contents)))
        }
    }
}

fn verify(args: &VerifyArgs, context: &Context) -> anyhow::Result<()> {
    let signers = match &args.allowed_signers {
        Some(file) => vec![file.clone()],
        None => {
            let mut sources = context.config()?.sources;
            sources.retain(|source| matches!(source.kind(), Some(SourceKind::Bundle(_))));
            let files = sources
                .into_iter()
                .map(|source| source.verify.allowed_signers);
            files.flatten().collect()
        }
    };
    let signers: Vec<_> = signers.iter().map(PathBuf::as_path).collect();
    let contents = read(&args.file, &signers)?;
    if contents.signer.is_none() {
        tracing::warn!(
            "it is intact, but anyone may have signed it; to check who, give --allowed-signers"
        );
    }
    match context.output {
        OutputFormat::Json => output::print_json(&contents),
        OutputFormat::Text => output::print(listing(&contents)),
    }
}

fn read(file: &Path, signers: &[&Path]) -> anyhow::Result<Contents> {
    bundle::verify(file, signers).with_context(|| file.display().to_string())
}

fn listing(contents: &Contents) -> String {
    let mut text = String::new();
    for file in &contents.files {
        text += &format!("file   {}\n", escape(file));
    }
    for image in &contents.images {
        text += &format!("image  {} ({} bytes)\n", escape(&image.name), image.size);
    }
    for program in &contents.programs {
        let version = program.version.map(|version| version.to_string());
        let known = [
            Some(&program.name),
            version.as_ref(),
            program.architecture.as_ref(),
        ];
        let words = Vec::from_iter(known.into_iter().flatten().map(String::as_str));
        text += &format!(
            "program {} ({} bytes)\n",
            escape(&words.join(" ")),
            program.size
        );
    }
    text + &format!("Intact: {}\n", summary(contents))
}

fn summary(contents: &Contents) -> String {
    let source = contents
        .source
        .as_ref()
        .map(|name| format!(" for source {name}"));
    let programs = match contents.programs.len() {
        0 => String::new(),
        number => format!(", with {}", count(number, "program")),
    };
    let line = format!(
        "serial {}{}, {} and {}{programs}, signed by {}",
        contents.serial,
        source.unwrap_or_default(),
        count(contents.files.len(), "file"),
        count(contents.images.len(), "image"),
        contents.signer.as_ref().unwrap_or(&contents.key),
    );
    escape(&line).into_owned()
}
