//! Moves the position of a file that was renamed, rotated or compressed to its new name, before anything is read.
//!
//! A file takes over a position if it holds all the content that was loaded, and the position's own name no longer
//! does. Equal content alone is no proof, so something else must tie the two together too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion_pipes_source::{
    self as source, Bookmark, Bookmarks, Identity, Input, ReadOptions, codec_extension,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{BOOKMARK, IDENTITY, STAMP};
use crate::commit::{InputState, SourcePosition};
use crate::context::{Context, blocking};
use crate::error::Result;
use crate::sources::{Moves, Positions, SourceContext, SourceError};

/// How many files are looked into at once, which for objects is mostly waiting.
const AT_ONCE: usize = 16;

/// Where to look for the names that positions are stored under.
pub(super) enum Scope<'a> {
    /// Anywhere that a load could.
    Anywhere(&'a Context),
    /// In a watched folder, which has the files that its pattern takes and those that it leaves out.
    Folder { taken: &'a [Input], left_out: &'a [Input] },
}

#[derive(Default)]
pub(super) struct Followed {
    /// The names whose positions have changed.
    pub(super) moved: Vec<String>,
    /// The new files that start as a loaded one does, and may be copies of it.
    pub(super) lookalikes: HashSet<String>,
}

/// Moves positions to `inputs`. One that cannot be looked into is made unreadable, or it might be loaded again.
///
/// A file that the pattern leaves out is added to them if a log was rotated into it, since it has that log's last lines.
pub(super) async fn follow(
    context: &mut SourceContext,
    inputs: &mut Vec<Input>,
    scope: &Scope<'_>,
    options: &Arc<ReadOptions>,
) -> Result<Followed, SourceError> {
    loop {
        let stored = context.positions().await?;
        let mut renames = Renames::new(&stored, scope, options)?;
        if renames.bookmarks.is_empty() {
            return Ok(Followed::default());
        }
        let rotated = renames.find(inputs).await?;
        let moves = renames.moves().await?;
        let names = moves.iter().map(|(name, _)| name.clone()).collect();
        match stored.commit(moves).await {
            Err(SourceError::Fenced) => continue,
            committed => committed?,
        }
        inputs.splice(..0, rotated);
        return Ok(Followed { moved: names, lookalikes: renames.lookalikes });
    }
}

struct Renames<'a> {
    stored: &'a Positions,
    scope: &'a Scope<'a>,
    options: &'a Arc<ReadOptions>,
    bookmarks: Arc<Bookmarks<String>>,
    /// What has become of each name that was asked about.
    fates: HashMap<String, Fate>,
    /// The files that no longer hold what was loaded under their names.
    changed: Vec<Input>,
    /// By the name that it is stored under, the file that each position goes to.
    heirs: BTreeMap<String, Input>,
    lookalikes: HashSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Holds,
    Changed,
    Gone,
}

/// The names whose loaded content a file holds, and whether it starts as any does. `None` if it holds its own.
type Contents = Option<(Vec<String>, bool)>;

impl<'a> Renames<'a> {
    fn new(stored: &'a Positions, scope: &'a Scope, options: &'a Arc<ReadOptions>) -> Result<Self> {
        let bookmark =
            |(name, state): (&str, &InputState)| Ok(state.get(BOOKMARK)?.map(|it| (it, name.to_owned())));
        let bookmarks =
            Arc::new(stored.iter().map(bookmark).filter_map(Result::transpose).collect::<Result<_>>()?);
        let (fates, changed, heirs, lookalikes) = Default::default();
        Ok(Self { stored, scope, options, bookmarks, fates, changed, heirs, lookalikes })
    }

    fn field<T: serde::de::DeserializeOwned>(&self, name: &str, field: &str) -> Result<Option<T>> {
        self.stored.get(name).map_or(Ok(None), |state| state.get(field))
    }

    /// Finds the heirs among `inputs`, and returns those among the files that the pattern leaves out.
    async fn find(&mut self, inputs: &mut [Input]) -> Result<Vec<Input>> {
        let mut strangers = Vec::new();
        for (contents, input) in self.look_into(inputs).await?.into_iter().zip(inputs.iter_mut()) {
            match contents {
                Err(error) => *input = input.unreadable(&error),
                Ok(None) => _ = self.fates.insert(input.name().to_owned(), Fate::Holds),
                Ok(Some((held, is_alike))) => {
                    if self.field::<Value>(input.name(), BOOKMARK)?.is_some() {
                        self.fates.insert(input.name().to_owned(), Fate::Changed);
                        self.changed.push(input.clone());
                    }
                    strangers.push((input.clone(), held, is_alike));
                }
            }
        }
        for (input, held, is_alike) in strangers {
            if !self.inherit(&input, held).await? && is_alike {
                self.lookalikes.insert(input.name().to_owned());
            }
        }

        let mut rotated = Vec::new();
        if let Scope::Folder { left_out, .. } = *self.scope
            && self.changed.iter().any(|input| !self.heirs.contains_key(input.name()))
        {
            for (contents, input) in self.look_into(left_out).await?.into_iter().zip(left_out) {
                let (mut held, _) = contents.ok().flatten().unwrap_or_default();
                held.retain(|name| self.changed.iter().any(|changed| changed.name() == name));
                rotated.extend(self.inherit(input, held).await?.then(|| input.clone()));
            }
        }
        Ok(rotated)
    }

    async fn look_into(&self, inputs: &[Input]) -> Result<Vec<source::Result<Contents>>> {
        let mut looks = Vec::new();
        for input in inputs {
            let own: Option<Bookmark> = self.field(input.name(), BOOKMARK)?;
            let is_unchanged = own.is_some() && self.field(input.name(), IDENTITY)? == input.identity();
            let (input, bookmarks, options) =
                (input.clone(), Arc::clone(&self.bookmarks), Arc::clone(self.options));
            let is_known = is_unchanged || input.identity().is_none();
            let look = move || {
                if own.map_or(Ok(false), |own| input.seems_to_hold(&own, &options))? {
                    return Ok(None);
                }
                let (held, is_alike) = bookmarks.held_by(&input, &options)?;
                Ok(Some((held.into_iter().cloned().collect(), is_alike)))
            };
            looks.push(
                async move { if is_known { Ok(Ok(None)) } else { blocking(move || Ok(look())).await } },
            );
        }
        stream::iter(looks).buffered(AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
    }

    /// Makes `input` the heir of the first of the names, whose content it has `held`, that it is the same file as.
    async fn inherit(&mut self, input: &Input, held: Vec<String>) -> Result<bool> {
        for name in held {
            if self.heirs.contains_key(&name) {
                continue;
            }
            let identities = self.field::<Identity>(&name, IDENTITY)?.zip(input.identity());
            let is_same = match self.fate(&name).await? {
                Fate::Holds => false,
                // It was copied and then truncated, or renamed and then replaced.
                Fate::Changed => true,
                Fate::Gone => {
                    identities.is_none_or(|(old, new)| !old.is_other_file_than(&new) || old.has_time_of(&new))
                        || codec_extension(&name) != codec_extension(input.name())
                }
            };
            if is_same {
                self.heirs.insert(name, input.clone());
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn fate(&mut self, name: &str) -> Result<Fate> {
        if let Some(&fate) = self.fates.get(name) {
            return Ok(fate);
        }
        let found = match self.scope {
            Scope::Folder { taken, left_out } => [taken, left_out].into_iter().find_map(|inputs| {
                Some(inputs[inputs.binary_search_by(|input| input.name().cmp(name)).ok()?].clone())
            }),
            Scope::Anywhere(context) => match context.expand(name).await {
                Err(source::Error::NotFound { .. }) => None,
                listing => listing?.inputs.into_iter().find(|input| input.name() == name),
            },
        };
        let fate = match found.zip(self.field::<Bookmark>(name, BOOKMARK)?) {
            None => Fate::Gone,
            Some((input, _)) if self.field(name, IDENTITY)? == input.identity() => Fate::Holds,
            Some((input, bookmark)) => {
                let options = Arc::clone(self.options);
                let holds = blocking(move || Ok(input.seems_to_hold(&bookmark, &options)?)).await?;
                if holds { Fate::Holds } else { Fate::Changed }
            }
        };
        self.fates.insert(name.to_owned(), fate);
        Ok(fate)
    }

    async fn moves(&self) -> Result<Moves> {
        let mut moves = BTreeMap::new();
        let unstamped = || SourcePosition::default().with(STAMP, Value::Null);
        let mut displaced: Vec<&str> = self.heirs.values().map(Input::name).collect();
        for input in self.changed.iter().filter(|input| !self.heirs.contains_key(input.name())) {
            displaced.extend(self.is_new_file(input).await?.then(|| input.name()));
        }
        for name in displaced {
            // The file that had the name may turn up again, so its position is kept, under a name that no file has.
            if !self.heirs.contains_key(name)
                && moves.insert(name.to_owned(), InputState::new()).is_none()
                && self.field::<Value>(name, BOOKMARK)?.is_some()
            {
                let extension = codec_extension(name).unwrap_or("replaced");
                moves.insert(
                    format!("{name}.{}.{extension}", Uuid::new_v4()),
                    self.stored.moved(name, unstamped()).1,
                );
            }
        }
        moves.extend(self.heirs.keys().map(|name| (name.clone(), InputState::new())));
        for (name, heir) in &self.heirs {
            let position = unstamped().with(IDENTITY, json!(heir.identity()));
            moves.insert(heir.name().to_owned(), self.stored.moved(name, position).1);
        }
        Ok(moves.into_iter().collect())
    }

    /// Whether a watched file has taken the place of one that has left the folder, and is not that one edited.
    async fn is_new_file(&self, input: &Input) -> Result<bool> {
        let identities = self.field::<Identity>(input.name(), IDENTITY)?.zip(input.identity());
        match (self.scope, identities, self.field::<Bookmark>(input.name(), BOOKMARK)?) {
            (Scope::Folder { .. }, Some((old, new)), Some(bookmark)) if old.is_other_file_than(&new) => {
                let (input, options) = (input.clone(), Arc::clone(self.options));
                // If it cannot be read, reading it will say so.
                blocking(move || Ok(input.is_unrelated_to(&bookmark, &options).unwrap_or(false))).await
            }
            _ => Ok(false),
        }
    }
}
