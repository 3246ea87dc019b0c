//! Where a real server takes more than RFC 6902 allows.

use std::borrow::Cow;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, TestOperation};
use serde_json::Value;

/// An operation of the standard that does to `document` what a real server does for this one.
pub(super) fn as_standard<'a>(
    operation: &'a PatchOperation,
    document: &Value,
) -> Cow<'a, PatchOperation> {
    let is_plain = |pointer: &PointerBuf| document.pointer(pointer.as_str()).is_some();
    let mut operation = match operation {
        PatchOperation::Add(add) if !has_odd_index(&add.path) => return Cow::Borrowed(operation),
        PatchOperation::Replace(replace) if is_plain(&replace.path) => {
            return Cow::Borrowed(operation);
        }
        _ => operation.clone(),
    };
    let resolve =
        |pointer: &mut PointerBuf, inserts| *pointer = resolved(pointer, document, inserts);
    match &mut operation {
        PatchOperation::Add(add) => resolve(&mut add.path, true),
        PatchOperation::Remove(remove) => resolve(&mut remove.path, false),
        PatchOperation::Replace(replace) => resolve(&mut replace.path, false),
        PatchOperation::Test(test) => resolve(&mut test.path, false),
        PatchOperation::Move(json_patch::MoveOperation { from, path })
        | PatchOperation::Copy(json_patch::CopyOperation { from, path }) => {
            resolve(from, false);
            resolve(path, true);
        }
    }
    // A field that is absent from an object reads as null.
    let is_absent = |pointer: &PointerBuf| {
        let parent = pointer.parent().and_then(|parent| document.pointer(parent.as_str()));
        parent.is_some_and(Value::is_object) && !is_plain(pointer)
    };
    Cow::Owned(match operation {
        PatchOperation::Replace(replace) if is_absent(&replace.path) => {
            PatchOperation::Add(AddOperation { path: replace.path, value: replace.value })
        }
        PatchOperation::Copy(copy) if is_absent(&copy.from) => {
            PatchOperation::Add(AddOperation { path: copy.path, value: Value::Null })
        }
        PatchOperation::Test(test) if test.value.is_null() && is_absent(&test.path) => {
            let path = PointerBuf::from_tokens(["kind"]);
            PatchOperation::Test(TestOperation { path, value: document["kind"].clone() })
        }
        other => other,
    })
}

fn has_odd_index(pointer: &PointerBuf) -> bool {
    pointer.as_str().split('/').any(|step| step.len() > 1 && step.starts_with(['-', '+', '0']))
}

/// An index may have a sign or leading zeroes, and a negative one counts from the list's end.
fn resolved(pointer: &PointerBuf, document: &Value, inserts: bool) -> PointerBuf {
    let (mut plain, mut value) = (PointerBuf::new(), document);
    let mut steps = pointer.tokens().peekable();
    while let Some(step) = steps.next() {
        let name = step.decoded();
        if let (Value::Array(items), Ok(index)) = (value, name.parse::<isize>()) {
            let end = items.len() + usize::from(inserts && steps.peek().is_none());
            let index =
                usize::try_from(index).ok().or(end.checked_add_signed(index)).unwrap_or(usize::MAX);
            plain.push_back(index);
            value = &value[index];
        } else {
            value = &value[&*name];
            plain.push_back(step.clone());
        }
    }
    plain
}
