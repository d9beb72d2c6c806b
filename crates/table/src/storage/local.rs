//! Durable changes to the local disk. A file is durable once both it and the folder that names it are synced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use uuid::Uuid;

/// Creates a folder and the missing ones above it.
pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if let Some(parent) = path.parent() {
        create_folder(parent)?;
    }
    match fs::create_dir(path) {
        Err(error) if !path.is_dir() => Err(error),
        _ => sync_parent(path),
    }
}

/// Creates a file that must not exist yet, and its folder if need be.
pub(super) fn create(path: &Path) -> io::Result<File> {
    match (File::create_new(path), path.parent()) {
        (Err(error), Some(folder)) if error.kind() == ErrorKind::NotFound => {
            create_folder(folder)?;
            File::create_new(path)
        }
        (created, _) => created,
    }
}

pub(super) fn sync(file: &File, path: &Path) -> io::Result<()> {
    file.sync_all()?;
    sync_parent(path)
}

pub(super) fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = create(path)?;
    file.write_all(bytes)?;
    sync(&file, path)
}

/// Links a finished file into place: unlike a rename, a link fails when the name is taken.
pub(super) fn write_if_absent(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    let draft = path.with_file_name(format!(".{}.draft", Uuid::new_v4()));
    let mut file = create(&draft)?;
    let linked =
        file.write_all(bytes).and_then(|()| file.sync_all()).and_then(|()| fs::hard_link(&draft, path));
    // A draft that stays behind is never read.
    fs::remove_file(&draft).ok();
    match linked {
        Ok(()) => sync_parent(path).map(|()| true),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        Err(error) => Err(error),
    }
}

/// Syncs even when the file is gone, since whoever renamed it may have crashed before syncing.
pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let renamed = fs::rename(from, to);
    sync_parent(to).and(renamed)
}

pub(super) fn delete(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    sync_parent(path)
}

pub(super) fn read_ranges(path: &Path, ranges: &[Range<u64>]) -> io::Result<Vec<Bytes>> {
    let mut file = File::open(path)?;
    let size = file.metadata()?.len();
    let read = |range: &Range<u64>| {
        if range.start > range.end || range.end > size {
            return Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the file is shorter than its metadata says",
            ));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.seek(SeekFrom::Start(range.start))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes.into())
    };
    ranges.iter().map(read).collect()
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
