//! Regular expressions in Go's syntax, whose cost is known before they are compiled.

use std::sync::OnceLock;

use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_syntax::hir::{Class, Hir, HirKind};

use super::go_syntax::Translator;

/// The most memory that one compiled pattern may take.
const MAX_BYTES: usize = 32 << 20;
/// How often Go lets anything be repeated, counting repetitions within repetitions.
const MAX_REPEATS: usize = 1000;

/// A pattern that is compiled when it is first used.
#[derive(Debug)]
pub(crate) struct Pattern {
    pub(crate) text: Box<str>,
    matcher: OnceLock<Option<Matcher>>,
}

/// A pattern that has been read, and is yet to be compiled.
pub(crate) struct Syntax {
    tree: Hir,
    size: Size,
}

#[derive(Debug)]
pub(crate) struct Matcher {
    engine: PikeVM,
    size: Size,
}

#[derive(Clone, Copy, Debug, Default)]
struct Size {
    /// How many places in the pattern a match can be at.
    positions: usize,
    bytes: usize,
    repeats: usize,
}

impl Pattern {
    pub(crate) fn new(text: &str) -> Self {
        Self { text: text.into(), matcher: OnceLock::new() }
    }

    /// `None` for a pattern that is not valid, which only an old data folder can hold.
    pub(crate) fn matcher(&self) -> Option<&Matcher> {
        let compile = || Syntax::read(&self.text, &|_| true).ok()?.compile().ok();
        self.matcher.get_or_init(compile).as_ref()
    }
}

impl Syntax {
    /// `pay` is told the steps that reading and compiling take, and says whether to go on.
    pub(crate) fn read(text: &str, pay: &dyn Fn(usize) -> bool) -> Result<Self, String> {
        let charge = |steps| if pay(steps) { Ok(()) } else { Err("it is too costly".to_owned()) };
        charge(text.len() * 200)?;
        let translator = Translator::translate(text)?;
        // To ignore case, the parser visits each character of a class.
        charge(translator.wide_classes.saturating_mul(if translator.folds {
            2_000_000
        } else {
            20_000
        }))?;
        let tree = regex_syntax::parse(&translator.out).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        let size = Size::of(&tree);
        charge(size.bytes)?;
        if size.bytes > MAX_BYTES {
            return Err(format!("it is too costly: it needs over {MAX_BYTES} bytes"));
        }
        Ok(Self { tree, size })
    }

    /// Refuses what Go refuses, though it could be compiled here.
    pub(crate) fn portable(self) -> Result<Self, String> {
        let why = || format!("nothing may be repeated over {MAX_REPEATS} times");
        if self.size.repeats > MAX_REPEATS { Err(why()) } else { Ok(self) }
    }

    pub(crate) fn compile(self) -> Result<Matcher, String> {
        let config = Config::new().which_captures(WhichCaptures::Implicit);
        let automaton = Compiler::new().configure(config).build_from_hir(&self.tree);
        let engine = automaton.and_then(PikeVM::new_from_nfa).map_err(|error| error.to_string())?;
        Ok(Matcher { engine, size: self.size })
    }
}

impl Matcher {
    /// The most steps that one search in `text` takes.
    pub(crate) fn cost(&self, text: &str) -> usize {
        (4 * self.size.positions + 32).saturating_mul(text.len() + 1) + self.size.bytes / 256
    }

    pub(crate) fn is_match(&self, text: &str) -> bool {
        self.engine.is_match(&mut self.engine.create_cache(), text)
    }

    /// The matches from left to right. Each one takes a search.
    pub(crate) fn find_each<'t>(&self, text: &'t str, mut wants_more: impl FnMut(&'t str) -> bool) {
        let mut cache = self.engine.create_cache();
        let mut found = self.engine.find_iter(&mut cache, text);
        found.all(|found| wants_more(&text[found.range()]));
    }
}

impl Size {
    /// The parser bounds the depth of `tree`.
    fn of(tree: &Hir) -> Self {
        let leaf = |positions, bytes| Self { positions, bytes, repeats: 1 };
        match tree.kind() {
            HirKind::Literal(literal) => leaf(literal.0.len(), 64 * literal.0.len()),
            HirKind::Class(Class::Unicode(class)) if !class.is_ascii() => {
                leaf(1, 512 + 48 * class.ranges().len())
            }
            HirKind::Class(_) => leaf(1, 128),
            HirKind::Repetition(repetition) => {
                let times = repetition.max.unwrap_or(repetition.min).max(1) as usize;
                let Self { positions, bytes, repeats } = Self::of(&repetition.sub);
                let [positions, bytes, repeats] = [positions, bytes.saturating_add(64), repeats]
                    .map(|each| each.saturating_mul(times));
                Self { positions, bytes, repeats }
            }
            other => other.subs().iter().map(Self::of).fold(leaf(1, 64), |sum, part| Self {
                positions: sum.positions.saturating_add(part.positions),
                bytes: sum.bytes.saturating_add(part.bytes),
                repeats: sum.repeats.max(part.repeats),
            }),
        }
    }
}
