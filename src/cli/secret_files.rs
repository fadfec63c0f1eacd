//! Every secret setting can come from a file, as `SECKILL_ADMIN_KEY_FILE` does for `SECKILL_ADMIN_KEY`.

use std::env;
use std::ffi::OsString;

use anyhow::{Context, ensure};

/// The program's arguments, with a flag for each such file. They exist only in this process's memory, so
/// `ps` shows no secret. A flag that is given outranks a file, as it does a variable.
pub fn arguments(program: &clap::Command) -> anyhow::Result<Vec<OsString>> {
    let mut arguments: Vec<_> = env::args_os().collect();
    let command = arguments.get(1).and_then(|name| program.find_subcommand(name));
    let secrets = command
        .into_iter()
        .flat_map(clap::Command::get_arguments)
        .filter(|setting| setting.is_hide_env_values_set());
    for (flag, name) in
        secrets.filter_map(|setting| setting.get_long().zip(setting.get_env()?.to_str()))
    {
        let Some(path) = env::var_os(format!("{name}_FILE")) else { continue };
        ensure!(env::var_os(name).is_none(), "both {name} and {name}_FILE are set; give only one");
        let is_flag = |argument: &str| argument.split('=').next() == Some(&format!("--{flag}"));
        if arguments.iter().filter_map(|argument| argument.to_str()).any(is_flag) {
            continue;
        }
        let secret =
            std::fs::read_to_string(path).with_context(|| format!("could not read {name}_FILE"))?;
        arguments
            .insert(2, format!("--{flag}={}", secret.trim_start_matches('\u{feff}').trim()).into());
    }
    Ok(arguments)
}
