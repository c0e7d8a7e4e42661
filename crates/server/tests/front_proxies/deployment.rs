//! What can be told of the image and its manifests without a container engine.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;
use tokenweir_server::config::Config;

use crate::common::{Server, tokenweir};
use crate::read;

fn as_in_the_image(folder: &Path) -> Command {
    let dockerfile = read("Dockerfile");
    let variables = dockerfile.lines().filter_map(|line| line.strip_prefix("ENV "));
    let mut command = tokenweir(folder);
    command.envs(variables.flat_map(str::split_whitespace).filter_map(|pair| pair.split_once('=')));
    command.args(["serve", "--listen", "127.0.0.1:0"]);
    command
}

#[test]
fn the_image_starts_only_with_an_explicit_store() {
    let folder = TempDir::new().unwrap();
    let output = as_in_the_image(folder.path()).output().unwrap();
    assert!(!output.status.success());
    assert!(String::from_utf8(output.stderr).unwrap().contains("TOKENWEIR_STORE"));

    let mut command = as_in_the_image(folder.path());
    command.env("TOKENWEIR_STORE", "memory");
    Server::run(command, folder).stop();
}

#[test]
fn the_manifests_configs_load_and_leave_time_to_drain() {
    let kubernetes = read("deploy/kubernetes.yaml");
    let in_config_map =
        kubernetes.split_once("tokenweir.yaml: |\n").unwrap().1.split_once("---").unwrap().0;
    for (config, manifest, grace) in [
        (in_config_map, &kubernetes, "terminationGracePeriodSeconds: "),
        (
            &read("deploy/config/tokenweir.yaml"),
            &read("deploy/compose.yaml"),
            "stop_grace_period: ",
        ),
    ] {
        let env = |name: &str| manifest.contains(&format!("name: {name}")).then(|| name.to_owned());
        let config = Config::parse(config, Path::new("tokenweir.yaml"), &env).unwrap();
        let grace = manifest.split_once(grace).unwrap().1.split(['s', '\n']).next().unwrap();
        assert!(grace.parse::<u64>().unwrap() > config.server.drain_timeout.as_secs() + 10);
    }
}
