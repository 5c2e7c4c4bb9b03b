//! Finds the files of a trace in a folder or an archive, and unpacks them as streams.
//!
//! Formats are detected from their first bytes, because files get renamed.

use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result};

/// AWS puts a load balancer's logs seven folders deep, below any prefix that the user chose.
const MAX_FOLDER_DEPTH: usize = 10;
/// The number of bytes needed to see a tar archive's magic string.
const HEAD_BYTES: u64 = 262;

type Stream<'a> = Box<dyn Read + 'a>;

/// A file that may belong to the trace.
pub(super) struct Entry<'a> {
    /// The file's path for messages. For a member of an archive, the archive's path comes first.
    pub(super) label: String,
    /// Whether the user named this file directly.
    pub(super) named: bool,
    pub(super) content: Stream<'a>,
}

/// Visits every file under `path`. Archives inside a folder or another archive are not opened.
pub(super) fn visit(path: &Path, visitor: &mut dyn FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
    if path.is_dir() {
        return visit_folder(path, 0, visitor);
    }
    let label = path.display().to_string();
    let unreadable = || format!("cannot read {label}");
    let (head, content) = File::open(path).and_then(decompress).and_then(peek).with_context(unreadable)?;
    let mut visit_member = |name: &str, content: Stream<'_>| {
        if name.split('/').any(is_clutter) {
            return Ok(());
        }
        let label = format!("{label}/{name}");
        let content = decompress(content).with_context(|| format!("cannot read {label}"))?;
        visitor(Entry { label, named: false, content })
    };

    if head.starts_with(b"PK\x03\x04") {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(path)?)).with_context(unreadable)?;
        for index in 0..archive.len() {
            let member = archive.by_index(index).with_context(unreadable)?;
            let name = String::from_utf8_lossy(member.name_raw()).into_owned();
            if member.is_file() {
                visit_member(&name, Box::new(member))?;
            }
        }
    } else if head.get(257..) == Some(b"ustar") {
        let mut archive = tar::Archive::new(content);
        for member in archive.entries().with_context(unreadable)? {
            let member = member.with_context(unreadable)?;
            let name = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            if member.header().entry_type().is_file() {
                visit_member(&name, Box::new(member))?;
            }
        }
        // The checksum of a compressed archive comes after its last member.
        io::copy(&mut archive.into_inner(), &mut io::sink()).with_context(unreadable)?;
    } else {
        visitor(Entry { label, named: true, content })?;
    }
    Ok(())
}

/// The last part of a label, in lower case.
pub(super) fn file_name(label: &str) -> String {
    label.rsplit('/').next().unwrap_or_default().to_lowercase()
}

fn visit_folder(folder: &Path, depth: usize, visitor: &mut dyn FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
    let listing = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let mut entries = listing.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.retain(|entry| !is_clutter(&entry.file_name().to_string_lossy()));
    entries.sort_by_key(fs::DirEntry::file_name);
    for path in entries.iter().map(fs::DirEntry::path) {
        let label = path.display().to_string();
        if path.is_file() {
            let content = File::open(&path).and_then(decompress).with_context(|| format!("cannot read {label}"))?;
            visitor(Entry { label, named: false, content })?;
        } else if path.is_dir() && depth < MAX_FOLDER_DEPTH {
            visit_folder(&path, depth + 1, visitor)?;
        }
    }
    Ok(())
}

/// Whether this is a file that a file manager, an editor or a spreadsheet leaves behind.
fn is_clutter(name: &str) -> bool {
    let is_hidden = name.starts_with('.') && name != "." && name != "..";
    is_hidden || name == "__MACOSX" || name.starts_with("~$") || name.ends_with('~')
}

fn decompress<'a>(content: impl Read + 'a) -> io::Result<Stream<'a>> {
    let (head, content) = peek(content)?;
    Ok(match head.as_slice() {
        [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(content)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(liblzma::read::XzDecoder::new_multi_decoder(content)),
        [b'B', b'Z', b'h', ..] => Box::new(bzip2::read::MultiBzDecoder::new(content)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(content)?),
        _ => content,
    })
}

/// Returns the first bytes of a stream, and a stream that still includes them.
fn peek<'a>(mut content: impl Read + 'a) -> io::Result<(Vec<u8>, Stream<'a>)> {
    let mut head = Vec::new();
    content.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(Cursor::new(head).chain(content))))
}
