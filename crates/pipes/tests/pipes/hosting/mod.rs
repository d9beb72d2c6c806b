//! What an application that installs pipes can extend and follow.

mod catalogs;
mod connectors;
mod extensions;
mod following;
mod runtimes;
