//! Which `<beans profile="…">` are active.

use super::ImportError;
use super::container::words;
use super::files::File;
use super::xml::Element;
use std::collections::BTreeSet;

/// The profile that is active when no other is.
pub(super) const DEFAULT: &str = "default";

/// Every profile that the files name.
pub(super) fn named<'xml>(files: &'xml [File<'_>]) -> BTreeSet<&'xml str> {
    let (mut names, mut scopes) = (BTreeSet::new(), files.iter().filter_map(File::beans).collect::<Vec<_>>());
    while let Some(scope) = scopes.pop() {
        names.extend(words(scope.attribute("profile").unwrap_or_default()).map(|word| word.trim_start_matches('!')));
        scopes.extend(scope.children_named("beans"));
    }
    names
}

pub(super) fn is_active(scope: &Element, active: &[&str]) -> Result<bool, ImportError> {
    let Some(wanted) = scope.attribute("profile").filter(|wanted| !wanted.trim().is_empty()) else { return Ok(true) };
    if wanted.contains(['&', '|', '(']) {
        return Err(scope.origin.fault("a profile expression is not evaluated; list the profiles with commas"));
    }
    let is_on = |name: &str| active.contains(&name) || active.is_empty() && name == DEFAULT;
    Ok(words(wanted).any(|word| word.strip_prefix('!').map_or(is_on(word), |name| !is_on(name))))
}
