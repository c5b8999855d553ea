//! The programs that tests run, installed into the user's cache on first use.
//!
//! They come from conda-forge if micromamba, mamba or conda is on `PATH` (promtool, which it lacks, from apt), and
//! otherwise from their makers' release archives, with curl and tar.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::{run, try_run};

const DEFAULT_KUBERNETES: &str = "1.34";
const HELM: &str = "3.19.0";
const PROMETHEUS: &str = "3.5.0";
const SHELLCHECK: &str = "0.10.0";

/// Programs that are installed together.
struct Bundle {
    name: String,
    packages: Packages,
    archive_url: String,
    /// How many folders deep the archive keeps its programs.
    archive_depth: usize,
}

enum Packages {
    Conda(Vec<String>),
    /// The first of these that apt has. It is only unpacked, which needs no root and starts no service.
    Debian(&'static [&'static str]),
}

impl Bundle {
    fn providing(program: &str) -> Self {
        let os = env::consts::OS.replace("macos", "darwin");
        let arch = env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
        match program {
            "etcd" | "kube-apiserver" | "kube-scheduler" | "kubectl" => {
                let version = setting("HEADROOM_TEST_KUBERNETES").unwrap_or_else(|| DEFAULT_KUBERNETES.to_owned());
                let tag = format!("envtest-v{version}{}", if version.matches('.').count() < 2 { ".0" } else { "" });
                let releases = "https://github.com/kubernetes-sigs/controller-tools/releases/download";
                Self {
                    name: format!("kubernetes-{version}"),
                    packages: Packages::Conda(vec![
                        "etcd".to_owned(),
                        format!("kubernetes-server={version}"),
                        format!("kubernetes-client={version}"),
                    ]),
                    archive_url: format!("{releases}/{tag}/{tag}-{os}-{arch}.tar.gz"),
                    archive_depth: 2,
                }
            }
            "helm" => Self {
                name: "helm".to_owned(),
                packages: Packages::Conda(vec!["kubernetes-helm".to_owned()]),
                archive_url: format!("https://get.helm.sh/helm-v{HELM}-{os}-{arch}.tar.gz"),
                archive_depth: 1,
            },
            "prometheus" | "promtool" => {
                let releases = "https://github.com/prometheus/prometheus/releases/download";
                Self {
                    name: program.to_owned(),
                    packages: Packages::Debian(if program == "promtool" {
                        &["promtool", "prometheus"]
                    } else {
                        &["prometheus"]
                    }),
                    archive_url: format!("{releases}/v{PROMETHEUS}/prometheus-{PROMETHEUS}.{os}-{arch}.tar.gz"),
                    archive_depth: 1,
                }
            }
            "shellcheck" => {
                let releases = "https://github.com/koalaman/shellcheck/releases/download";
                let file = format!("shellcheck-v{SHELLCHECK}.{os}.{}.tar.xz", env::consts::ARCH);
                Self {
                    name: "shellcheck".to_owned(),
                    packages: Packages::Conda(vec!["shellcheck".to_owned()]),
                    archive_url: format!("{releases}/v{SHELLCHECK}/{file}"),
                    archive_depth: 1,
                }
            }
            _ => panic!("{program} is not on PATH, and the tests don't know how to install it"),
        }
    }

    /// The folder of programs. Of concurrent callers, in any process, one installs and the others wait.
    fn installed(&self) -> Result<PathBuf, Box<dyn std::error::Error>> {
        let cache = cache();
        fs::create_dir_all(&cache)?;
        let lock = File::create(cache.join(format!("{}.lock", self.name)))?;
        lock.lock()?;
        let prefix = cache.join(&self.name);
        let complete = prefix.join(".complete");
        if !complete.exists() {
            if prefix.exists() {
                fs::remove_dir_all(&prefix)?;
            }
            self.install(&prefix)?;
            File::create(complete)?;
        }
        Ok(prefix.join("bin"))
    }

    fn install(&self, prefix: &Path) -> Result<(), Box<dyn std::error::Error>> {
        match (&self.packages, ["micromamba", "mamba", "conda"].into_iter().find_map(on_path)) {
            (Packages::Conda(packages), Some(conda)) => {
                let options =
                    ["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge", "--prefix"];
                Ok(try_run(Command::new(conda).args(options).arg(prefix).args(packages)).map(drop)?)
            }
            (Packages::Debian(packages), _) if packages.iter().any(|package| unpack_debian(package, prefix)) => Ok(()),
            _ => self.unpack_archive(prefix),
        }
    }

    fn unpack_archive(&self, prefix: &Path) -> Result<(), Box<dyn std::error::Error>> {
        let url = match (setting("HEADROOM_TEST_MIRROR"), self.archive_url.rsplit_once('/')) {
            (Some(mirror), Some((_, file))) => format!("{mirror}/{file}"),
            _ => self.archive_url.clone(),
        };
        let (archive, bin) = (prefix.join("archive"), prefix.join("bin"));
        fs::create_dir_all(&bin)?;
        try_run(Command::new("curl").args(["-fsSL", "--retry", "3", &url, "-o"]).arg(&archive))?;
        let strip = format!("--strip-components={}", self.archive_depth);
        try_run(Command::new("tar").arg("-xf").arg(&archive).arg(strip).arg("-C").arg(bin))?;
        Ok(fs::remove_file(archive)?)
    }
}

fn unpack_debian(package: &str, prefix: &Path) -> bool {
    let script = r#"mkdir -p "$2" && cd "$2" && apt-get download "$1" && dpkg-deb -x ./*.deb . && mv usr/bin bin"#;
    try_run(Command::new("sh").args(["-c", script, "sh", package]).arg(prefix)).is_ok()
}

/// An environment variable, where empty means unset.
pub(crate) fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// Where installed programs and filled stores are kept between runs.
pub fn cache() -> PathBuf {
    let base = setting("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cache")));
    base.expect("HOME or XDG_CACHE_HOME is set").join("headroom-tests")
}

/// The path of `etcd`, `kube-apiserver`, `kube-scheduler`, `kubectl`, `helm`, `prometheus`, `promtool` or `shellcheck`.
///
/// The first four must suit each other, so they come from `KUBEBUILDER_ASSETS` or the cache and never from `PATH`.
pub fn tool(program: &str) -> PathBuf {
    let given = match program {
        "etcd" | "kube-apiserver" | "kubectl" => {
            setting("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(program))
        }
        // An envtest folder has no scheduler.
        "kube-scheduler" => {
            setting("KUBEBUILDER_ASSETS").map(|folder| Path::new(&folder).join(program)).filter(|path| path.is_file())
        }
        _ => on_path(program),
    };
    given.unwrap_or_else(|| match Bundle::providing(program).installed() {
        Ok(folder) if program == "kube-scheduler" && !folder.join(program).is_file() => download_scheduler(&folder),
        Ok(folder) => folder.join(program),
        Err(error) => panic!(
            "cannot install {program} (integration-tests/harness/README.md has other ways to provide it): {error}"
        ),
    })
}

/// envtest's archive has no scheduler, so this fetches the one that matches its API server.
fn download_scheduler(folder: &Path) -> PathBuf {
    let version = run(Command::new(folder.join("kube-apiserver")).arg("--version"));
    let version = version.split_whitespace().last().unwrap_or_default();
    let arch = env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    let base = setting("HEADROOM_TEST_MIRROR");
    let base = base.unwrap_or_else(|| format!("https://dl.k8s.io/release/{version}/bin/linux/{arch}"));
    let (partial, path) = (folder.join(format!("{:016x}", fastrand::u64(..))), folder.join("kube-scheduler"));
    run(Command::new("curl").args(["-fsSL", "--retry", "3", &format!("{base}/kube-scheduler"), "-o"]).arg(&partial));
    run(Command::new("chmod").arg("+x").arg(&partial));
    fs::rename(partial, &path).expect("the cache is writable");
    path
}
