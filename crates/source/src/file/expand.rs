//! Turns a path, folder, glob or URL into inputs, in the order of their names.
//!
//! A name that exists is taken literally, whatever characters it has. Folders are searched all the
//! way down, passing over what starts with `.` or `_`, as `.DS_Store` and `_SUCCESS` do. An entry that
//! cannot be listed becomes an input that fails when it is opened, so that it holds up no other.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use futures::TryStreamExt;
use glob::{MatchOptions, Pattern};
use object_store::path::Path as Key;
use object_store::{ObjectMeta, ObjectStoreExt};
use url::Url;

use super::identity::Identity;
use super::input::{Input, Origin};
use super::object::{Object, Store};
use crate::error::{BoxError, Error, Result};

pub(crate) type Stores<'a> = dyn Fn(&Url) -> Result<Store, BoxError> + Send + Sync + 'a;

const AS_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };
pub(crate) const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Our clients of S3 list a key that they could not request with this in place of each part that they cannot express.
const INVALID_PART: &str = "\u{FFFD}";

/// What a search found.
#[derive(Debug, Default)]
pub struct Listing {
    /// In the order of their names.
    pub inputs: Vec<Input>,
    /// How many names in folders it passed over because of how they start.
    pub hidden: usize,
}

/// The inputs that `pattern` names: at least one. `stores` gives the object store behind a URL.
pub async fn expand(pattern: &str, stores: &Stores<'_>) -> Result<Listing> {
    let (shown, Listing { mut inputs, hidden }) = match Location::parse(pattern)? {
        Location::Local(path) => {
            let found = tokio::task::spawn_blocking(move || local(&path)).await;
            (pattern.to_owned(), found.map_err(|error| Error::read(pattern, error))??)
        }
        Location::Remote { root, key, has_query } => {
            let shown = format!("{root}{key}");
            let found = remote(&root, &key, stores).await.map_err(|error| Error::read(&shown, error))?;
            // What looks like a query may be the rest of a glob, without which too much would be loaded.
            if has_query && found.inputs.iter().any(|input| input.name() != shown) {
                return Err(misplaced_query(&shown));
            }
            (shown, found)
        }
    };
    inputs.sort_by(|left, right| left.name().cmp(right.name()));
    inputs.dedup_by(|left, right| left.name() == right.name());
    if inputs.is_empty() { Err(Error::NotFound { pattern: shown }) } else { Ok(Listing { inputs, hidden }) }
}

pub(crate) enum Location {
    Local(PathBuf),
    /// `root` ends in a slash and holds no credentials.
    Remote {
        root: Url,
        key: String,
        /// The query itself may hold a signature, and is not kept.
        has_query: bool,
    },
}

impl Location {
    pub(crate) fn parse(pattern: &str) -> Result<Self> {
        let is_scheme = |text: &str| text.len() > 1 && text.chars().all(|char| char.is_ascii_alphanumeric());
        let Some((scheme, rest)) = pattern.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) else {
            return Ok(Self::Local(pattern.into()));
        };
        let (rest, has_query) = before_query(rest).map_or((rest, false), |rest| (rest, true));
        let (authority, key) = rest.split_once('/').unwrap_or((rest, ""));
        if scheme == "file" {
            if has_query {
                return Err(misplaced_query(&format!("file://{rest}")));
            }
            let decoded = Url::parse(pattern).ok().and_then(|url| url.to_file_path().ok());
            return Ok(Self::Local(
                decoded.filter(|_| !key.contains(['?', '#'])).unwrap_or_else(|| rest.into()),
            ));
        }
        // Azure writes the container where other URLs have a user.
        let keeps_user = scheme.starts_with("abfs") && !authority.contains(':');
        let authority =
            authority.rsplit_once('@').filter(|_| !keeps_user).map_or(authority, |(_, host)| host);
        let root = Url::parse(&format!("{scheme}://{authority}/"))
            .map_err(|error| Error::read(&format!("the {scheme}:// URL"), error))?;
        Ok(Self::Remote { root, key: key.to_owned(), has_query })
    }
}

/// What precedes the query, if there is one. A `?` is a wildcard unless a `name=` follows it, at once or after an `&`.
/// A name has no slash, so `?/day=1` is no query. Nothing is assumed of a value.
fn before_query(url: &str) -> Option<&str> {
    let is_parameter = |text: &str| text.split_once('=').is_some_and(|(name, _)| !name.contains('/'));
    let mut marks = url.match_indices('?').map(|(at, _)| at);
    marks.find(|&at| url[at + 1..].split('&').any(is_parameter)).map(|at| &url[..at])
}

fn misplaced_query(shown: &str) -> Error {
    Error::Options(format!(
        "{shown} is followed by a query, which only the URL of one object may have; \
         remove it or, if its ? is a wildcard, write that as * or [...]"
    ))
}

/// Whether a search passes over some part of a relative `path`. A folder such as `_day=1` is a partition.
pub(crate) fn is_hidden(path: &str) -> bool {
    let is_partition = |part: &str| part.starts_with('_') && part.contains('=') && part.ends_with('/');
    path.split_inclusive('/').any(|part| part.starts_with(['.', '_']) && !is_partition(part))
}

fn local(path: &Path) -> Result<Listing> {
    let mut search = Search::default();
    let text = path.to_string_lossy();
    match fs::metadata(path) {
        Ok(found) if !found.is_file() && !found.is_dir() => {
            return Ok(Listing {
                inputs: vec![Input::new(&text, Origin::Special(path.to_owned()))],
                hidden: 0,
            });
        }
        Ok(_) => search.add(path),
        Err(_) if text.contains(WILDCARDS) => {
            let is_listed = path.file_name().is_some_and(|name| name.to_string_lossy().contains(WILDCARDS));
            for found in matches(path)? {
                if is_listed { search.add_listed(&found) } else { search.add(&found) }
            }
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => return Err(Error::read(&text, error)),
    }
    Ok(search.listing)
}

/// What a shell would make of `glob`.
///
/// The crate's search panics on a name that is not Unicode if it is asked to skip dot files, and takes `.` and `..`
/// for matches of `.*`. So what it finds is matched once more.
fn matches(glob: &Path) -> Result<Vec<PathBuf>> {
    let plain =
        |path: &Path| path.components().filter(|part| *part != Component::CurDir).collect::<PathBuf>();
    let parents = |path: &Path| path.components().filter(|part| *part == Component::ParentDir).count();
    let text = glob.to_string_lossy();
    let pattern = Pattern::new(&plain(glob).to_string_lossy()).map_err(|error| Error::read(&text, error))?;
    let search = glob::glob_with(&text, MatchOptions { require_literal_leading_dot: false, ..AS_A_SHELL });
    let mut matches = Vec::new();
    for found in search.map_err(|error| Error::read(&text, error))? {
        let found = plain(&found.map_err(|error| Error::read(&text, error))?);
        if parents(&found) == parents(glob) && pattern.matches_with(&found.to_string_lossy(), AS_A_SHELL) {
            matches.push(found);
        }
    }
    Ok(matches)
}

#[derive(Default)]
struct Search {
    listing: Listing,
    /// Links can lead back to a folder that is already being searched.
    folders: HashSet<PathBuf>,
    /// The folder of a glob's latest match, as written and resolved.
    parent: Option<(PathBuf, PathBuf)>,
}

impl Search {
    fn add(&mut self, path: &Path) {
        match fs::canonicalize(path).and_then(|path| Ok((fs::metadata(&path)?, path))) {
            Ok((found, path)) => self.add_canonical(path, &found),
            Err(error) => self.add_unreadable(path, &error),
        }
    }

    /// For a name as its folder lists it. Resolving every path of a glob would take longer than reading small files.
    fn add_listed(&mut self, path: &Path) {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else { return self.add(path) };
        if self.parent.as_ref().is_none_or(|(written, _)| written != folder) {
            let resolved = fs::canonicalize(Path::new(".").join(folder)).ok();
            self.parent = resolved.map(|resolved| (folder.to_owned(), resolved));
        }
        match &self.parent {
            Some((_, resolved)) => self.add_entry(resolved.join(name), fs::symlink_metadata(path)),
            None => self.add(path),
        }
    }

    /// For an entry of a folder that is resolved. Only a link has to be resolved too.
    fn add_entry(&mut self, path: PathBuf, found: io::Result<fs::Metadata>) {
        match found {
            Ok(found) if !found.is_symlink() => self.add_canonical(path, &found),
            _ => self.add(&path),
        }
    }

    fn add_canonical(&mut self, path: PathBuf, found: &fs::Metadata) {
        if found.is_file() {
            let (name, identity) = (name_of(&path), Some(Identity::of(found)));
            self.listing.inputs.push(Input::new(&name, Origin::File { path, size: found.len(), identity }));
        } else if found.is_dir()
            && self.folders.insert(path.clone())
            && let Err(error) = self.add_folder(&path)
        {
            self.add_unreadable(&path, &error);
        }
    }

    fn add_folder(&mut self, path: &Path) -> io::Result<()> {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let (mut name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            if is_hidden(&name) && path.is_dir() {
                name.push('/');
            }
            if is_hidden(&name) { self.listing.hidden += 1 } else { self.add_entry(path, entry.metadata()) }
        }
        Ok(())
    }

    fn add_unreadable(&mut self, path: &Path, error: &io::Error) {
        // A dangling link, or a file that was rotated away since the listing, holds nothing.
        if error.kind() != io::ErrorKind::NotFound {
            self.listing
                .inputs
                .push(Input::new(&name_of(path), Origin::Unreadable(error.to_string().into())));
        }
    }
}

/// Positions are stored by name, so bytes that are not Unicode must stay distinct.
fn name_of(path: &Path) -> String {
    let escaped = || path.as_os_str().as_encoded_bytes().escape_ascii().to_string();
    path.to_str().map_or_else(escaped, str::to_owned)
}

async fn remote(root: &Url, key: &str, stores: &Stores<'_>) -> Result<Listing, BoxError> {
    let store = stores(root)?;
    let input = |meta: ObjectMeta| {
        let name = format!("{root}{}", meta.location);
        if meta.location.parts().any(|part| part.as_ref() == INVALID_PART) {
            let reason = "its key has //, /./, /../ or a control character there; copy it to a key without";
            return Input::new(&name, Origin::Unreadable(reason.into()));
        }
        Input::new(&name, Origin::Object(Object::new(store.clone(), meta)))
    };
    if !key.is_empty() && !key.ends_with('/') {
        match store.timed(store.client.head(&Key::parse(key)?)).await {
            Ok(meta) => return Ok(Listing { inputs: vec![input(meta)], hidden: 0 }),
            Err(object_store::Error::NotFound { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let folder =
        key.find(WILDCARDS).map_or(key, |at| key[..at].rsplit_once('/').map_or("", |(folder, _)| folder));
    let (folder, literal) = (Key::parse(folder)?, Key::parse(key)?);
    // A listing may have any number of pages, so the timeout is for each object.
    let (mut objects, mut listed) = (store.client.list(Some(&folder)), Vec::new());
    while let Some(meta) = store.timed(objects.try_next()).await? {
        listed.push(meta);
    }
    let is_glob =
        key.contains(WILDCARDS) && !listed.iter().any(|meta| meta.location.prefix_matches(&literal));
    let glob = is_glob.then(|| Pattern::new(key)).transpose()?;
    let mut listing = Listing::default();
    for meta in listed {
        let key = meta.location.as_ref();
        let below = match &glob {
            Some(glob) => below_match(glob, key),
            None => meta.location.prefix_matches(&literal).then(|| &key[literal.as_ref().len()..]),
        };
        match below.map(is_hidden) {
            Some(false) => listing.inputs.push(input(meta)),
            Some(true) => listing.hidden += 1,
            None => {}
        }
    }
    Ok(listing)
}

/// The rest of `key` below the last folder that `glob` matches, which is nothing if it matches the key itself.
fn below_match<'a>(glob: &Pattern, key: &'a str) -> Option<&'a str> {
    let is_match = |text: &str| glob.matches_with(text, AS_A_SHELL);
    let mut slashes = key.rmatch_indices('/').map(|(at, _)| at);
    let folder_end = || slashes.find(|&at| is_match(&key[..at]) || is_match(&key[..=at]));
    is_match(key).then_some(key.len()).or_else(folder_end).map(|at| &key[at..])
}
