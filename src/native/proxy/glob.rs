//! Redis's patterns, over bytes: `*`, `?`, `[a-z]`, `[^abc]`, and `\` before a byte that stands for itself.

pub(super) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Only the last star ever needs to take more, so the time is at most the product of the lengths.
    let mut after_star: Option<(&[u8], &[u8])> = None;
    while let Some((&byte, later)) = text.split_first() {
        if let Some(rest) = pattern.strip_prefix(b"*") {
            (pattern, after_star) = (rest, Some((rest, text)));
        } else if let Some(rest) = take(pattern, byte) {
            (pattern, text) = (rest, later);
        } else if let Some((rest, from)) = after_star {
            (pattern, text) = (rest, &from[1..]);
            after_star = Some((pattern, text));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// What follows the pattern's first element, if that matches the byte.
fn take(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (is_member, rest) = in_class(class, byte);
            (!is_member, rest)
        }
        [b'[', class @ ..] => in_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

fn in_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (one, other);
        (one, other, class) = match class {
            [] => return (is_member, class),
            [b'\\', literal, rest @ ..] => (*literal, *literal, rest),
            [b']', rest @ ..] => return (is_member, rest),
            [from, b'-', to, rest @ ..] => (*from, *to, rest),
            [literal, rest @ ..] => (*literal, *literal, rest),
        };
        is_member |= (one.min(other)..=one.max(other)).contains(&byte);
    }
}
