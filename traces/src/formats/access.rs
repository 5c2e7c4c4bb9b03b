//! Access logs, which are read line by line.

use anyhow::{Context, Result};

use super::{FileKind, Format, Reader};
use crate::log::access;
use crate::text::Text;

inventory::submit! { Format { priority: 75, recognises: access::recognises, read } }

fn read(mut text: Text<'_>, reader: &mut Reader<'_>) -> Result<()> {
    reader.file_kind = Some(FileKind::Log);
    let label = text.label.clone();
    reader.log.begin_file(&label)?;
    let mut file = access::File::new(&label, "line");
    while text.advance().with_context(|| format!("{label}, line {}: cannot read it", text.number))? {
        file.add_line(&String::from_utf8_lossy(&text.line), text.number, &mut reader.log);
    }
    file.finish(&mut reader.log)
}
