//! The file of allowed images.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Shared;
use crate::{ErrorLog, every};

const MAX_FILE: u64 = 16 << 20;

/// Reads a file with one image per line, in which `#` starts a comment.
pub(super) fn read_images(path: &Path) -> Result<BTreeSet<String>> {
    let (name, mut text) = (path.display(), String::new());
    let decode = |file: File| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let read = File::open(path).and_then(|file| decode(file).take(MAX_FILE + 1).read_to_string(&mut text));
    ensure!(read.with_context(|| format!("cannot read {name}"))? as u64 <= MAX_FILE, "{name} is larger than 16 MiB");
    let mut images = BTreeSet::new();
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let image = line.split('#').next().unwrap_or_default().trim().trim_end_matches([',', ';']).trim_matches('"');
        let is_image = image.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@".contains(c));
        ensure!(
            is_image,
            "{name}, line {number}: expected one image, without wildcards, found {}",
            preheat_core::quoted(image)
        );
        images.extend((!image.is_empty()).then(|| image.to_owned()));
    }
    Ok(images)
}

/// Reloads the file at each interval. If the file cannot be used, the previous list stays in force.
pub(super) async fn follow(shared: Arc<Shared>) {
    let Some(path) = &shared.config.images_file else { return };
    let (mut ticks, mut error_log) = (every(shared.config.interval), ErrorLog::default());
    loop {
        ticks.tick().await;
        let names = error_log.record(
            "cannot reload the allowed images, so the previous list stays in force",
            tokio::task::block_in_place(|| read_images(path)),
        );
        if let Some((names, images)) = names.zip(shared.view.lock().placer.images.as_mut()) {
            images.replace(names);
        }
    }
}
