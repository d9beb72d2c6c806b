//! FLATTEN: a row for each element or member of a JSON value.
//!
//! Rows come in input order, depth first, a container's own row before its children's. An object's
//! members come sorted by key, and of a repeated key only the last. Values are views into the input.

use std::borrow::Cow;
use std::iter::Enumerate;
use std::sync::Arc;
use std::vec;

use arrow::array::{Int64Array, Int64Builder, StringViewArray, StringViewBuilder};

use crate::path::{push_index, push_key};
use crate::view::{self, ABSENT, Origin};
use crate::{Items, Path, Value, find};

/// The arguments of FLATTEN other than its input.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FlattenOptions {
    /// The part of each input to flatten.
    pub path: Path,
    /// Whether an input or an opened container that has no rows gets one of NULLs.
    pub outer: bool,
    /// Whether nested containers are opened too.
    pub recursive: bool,
    /// The containers to open.
    pub mode: FlattenMode,
}

/// The kinds of container that FLATTEN opens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum FlattenMode {
    /// Objects only.
    Object,
    /// Arrays only.
    Array,
    /// Objects and arrays.
    #[default]
    Both,
}

/// Which of the optional columns of [`Flattened`] to compute.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    /// [`Flattened::key`].
    pub key: bool,
    /// [`Flattened::path`].
    pub path: bool,
    /// [`Flattened::this`].
    pub this: bool,
}

/// The rows of a FLATTEN, by column.
#[derive(Clone, Debug)]
pub struct Flattened {
    /// The input row behind each row, ascending.
    pub parents: Vec<u32>,
    /// An element's position in its array.
    pub index: Int64Array,
    /// The element or the member's value, as JSON.
    pub value: StringViewArray,
    /// A member's key, as plain text.
    pub key: Option<StringViewArray>,
    /// The path from the input to the value, as plain text.
    pub path: Option<StringViewArray>,
    /// The container that holds the value, as JSON.
    pub this: Option<StringViewArray>,
}

/// Flattens each value of a column of JSON.
#[expect(unsafe_code)]
pub fn flatten(json: &StringViewArray, options: &FlattenOptions, wanted: Wanted) -> Flattened {
    let mut flattener = Flattener {
        options,
        root_path: options.path.to_string(),
        path: String::new(),
        open: Vec::new(),
        rows: Rows {
            parents: Vec::new(),
            index: Int64Builder::new(),
            value: Vec::new(),
            key: wanted.key.then(StringViewBuilder::new),
            path: wanted.path.then(StringViewBuilder::new),
            this: wanted.this.then(Vec::new),
        },
    };
    for (parent, (text, &view)) in json.iter().zip(json.views()).enumerate() {
        flattener.flatten(parent as u32, text.unwrap_or_default(), Origin::of(view));
    }

    let mut rows = flattener.rows;
    let buffers: Arc<[_]> = json.data_buffers().into();
    // SAFETY: every view is of a `str` within one of the input's values, taken from that value's origin.
    let json_array = |views| unsafe { view::json_array(views, Arc::clone(&buffers)) };
    Flattened {
        parents: rows.parents,
        index: rows.index.finish(),
        value: json_array(rows.value),
        key: rows.key.as_mut().map(StringViewBuilder::finish),
        path: rows.path.as_mut().map(StringViewBuilder::finish),
        this: rows.this.map(json_array),
    }
}

struct Flattener<'a> {
    options: &'a FlattenOptions,
    root_path: String,
    /// The path of the latest row, kept up only if that column is wanted.
    path: String,
    /// The containers being read, outermost first.
    open: Vec<Container<'a>>,
    rows: Rows,
}

impl<'a> Flattener<'a> {
    fn flatten(&mut self, parent: u32, input: &'a str, origin: Origin) {
        let view = |part| origin.view_of_part(input, part);
        self.path.clone_from(&self.root_path);
        let root = find(input, &self.options.path);
        match root.and_then(|root| Container::open(root, view(root), &self.path, self.options.mode)) {
            Some(container) => self.open.push(container),
            None if self.options.outer => self.rows.push(parent, None, None, ABSENT, ABSENT),
            None => {}
        }

        while let Some(container) = self.open.last_mut() {
            self.path.truncate(container.path_len);
            let Some((place, value)) = container.children.next() else {
                if self.options.outer && !container.has_rows {
                    self.rows.push(parent, None, Some(&self.path), ABSENT, container.view);
                }
                self.open.pop();
                continue;
            };
            container.has_rows = true;
            match &place {
                _ if self.rows.path.is_none() => {}
                Place::Index(index) => push_index(&mut self.path, *index),
                Place::Key(key) => push_key(&mut self.path, key),
            }
            let value_view = view(value);
            self.rows.push(parent, Some(&place), Some(&self.path), value_view, container.view);
            if self.options.recursive {
                self.open.extend(Container::open(value, value_view, &self.path, self.options.mode));
            }
        }
    }
}

struct Container<'a> {
    view: u128,
    children: Children<'a>,
    path_len: usize,
    has_rows: bool,
}

impl<'a> Container<'a> {
    fn open(json: &'a str, view: u128, path: &str, mode: FlattenMode) -> Option<Self> {
        let children = match Value::of(json) {
            Value::Array(items) if mode != FlattenMode::Object => Children::Elements(items.enumerate()),
            Value::Object(members) if mode != FlattenMode::Array => {
                Children::Members(members.sorted().into_iter())
            }
            _ => return None,
        };
        Some(Self { view, children, path_len: path.len(), has_rows: false })
    }
}

enum Children<'a> {
    Elements(Enumerate<Items<'a>>),
    Members(vec::IntoIter<(Cow<'a, str>, &'a str)>),
}

impl<'a> Children<'a> {
    fn next(&mut self) -> Option<(Place<'a>, &'a str)> {
        match self {
            Self::Elements(elements) => elements.next().map(|(index, value)| (Place::Index(index), value)),
            Self::Members(members) => members.next().map(|(key, value)| (Place::Key(key), value)),
        }
    }
}

/// Where a value is in its container.
enum Place<'a> {
    Index(usize),
    Key(Cow<'a, str>),
}

/// [`Flattened`] while it is being built.
struct Rows {
    parents: Vec<u32>,
    index: Int64Builder,
    value: Vec<u128>,
    key: Option<StringViewBuilder>,
    path: Option<StringViewBuilder>,
    this: Option<Vec<u128>>,
}

impl Rows {
    fn push(&mut self, parent: u32, place: Option<&Place>, path: Option<&str>, value: u128, this: u128) {
        let (index, key) = match place {
            Some(Place::Index(index)) => (Some(*index as i64), None),
            Some(Place::Key(key)) => (None, Some(key)),
            None => (None, None),
        };
        self.parents.push(parent);
        self.index.append_option(index);
        self.value.push(value);
        if let Some(column) = &mut self.key {
            column.append_option(key);
        }
        if let Some(column) = &mut self.path {
            column.append_option(path);
        }
        if let Some(column) = &mut self.this {
            column.push(this);
        }
    }
}

/// Roughly how long the paths of all the values nested in `json` are together, found without writing them.
pub fn path_bytes(json: &str) -> usize {
    const INDEX_BYTES: usize = 4;
    // The length of the path of each open container, and of the step to the value that comes next.
    let (mut open, mut step, mut total) = (vec![0_usize], 0, 0_usize);
    let (mut bytes, mut string) = (json.bytes(), 0);
    while let Some(byte) = bytes.next() {
        let parent = open.last().copied().unwrap_or(0);
        match byte {
            b'"' => {
                string = 0;
                while let Some(byte) = bytes.next().filter(|&byte| byte != b'"') {
                    string += 1 + usize::from(byte == b'\\' && bytes.next().is_some());
                }
            }
            b':' => {
                step = string + 1;
                total = total.saturating_add(string);
            }
            b'[' | b'{' | b',' => {
                let container = if byte == b',' { parent } else { parent + step };
                open.extend((byte != b',').then_some(container));
                step = INDEX_BYTES;
                total = total.saturating_add(container + step);
            }
            b']' | b'}' => _ = open.pop(),
            _ => {}
        }
    }
    total
}
