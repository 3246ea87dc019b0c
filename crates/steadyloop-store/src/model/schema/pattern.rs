//! Regular expressions in Go's syntax, whose cost is known before they are compiled.

use std::fmt::Write;
use std::sync::OnceLock;

use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_syntax::hir::{Class, Hir, HirKind};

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
        let mut translator = Translator { rest: text, ..Translator::default() };
        let charge = |steps| if pay(steps) { Ok(()) } else { Err("it is too costly".to_owned()) };
        charge(text.len() * 200)?;
        translator.pattern()?;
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

/// Rewrites Go's syntax as that of `regex-syntax`. There, `\d` and its like go beyond ASCII, `[`,
/// `&&` and `--` mean something within a class, and `\Q` and a lone `{` are errors.
#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    out: String,
    /// How many classes may hold much of Unicode.
    wide_classes: usize,
    folds: bool,
}

impl<'a> Translator<'a> {
    fn next(&mut self) -> Result<char, String> {
        let next =
            self.rest.chars().next().ok_or("it ends within a class, a group or an escape")?;
        self.rest = &self.rest[next.len_utf8()..];
        Ok(next)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn take_while(&mut self, most: usize, belongs: impl Fn(u8) -> bool) -> &'a str {
        let length = self.rest.bytes().take(most).take_while(|byte| belongs(*byte)).count();
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest;
        taken
    }

    fn literal(&mut self, literal: char) {
        write!(self.out, "\\x{{{:x}}}", u32::from(literal)).expect("a string takes any write");
    }

    fn pattern(&mut self) -> Result<(), String> {
        while !self.rest.is_empty() {
            if self.repetition() {
                if self.repetition() {
                    return Err("a repetition may not follow another".into());
                }
            } else if self.skip("\\Q") {
                let (quoted, rest) = self.rest.split_once("\\E").unwrap_or((self.rest, ""));
                quoted.chars().for_each(|each| self.literal(each));
                self.rest = rest;
            } else if let Some(anchor) =
                ["\\A", "\\z", "\\b", "\\B"].into_iter().find(|anchor| self.skip(anchor))
            {
                self.out.extend(["(?-u:", anchor, ")"]);
            } else if self.skip("(") {
                self.group()?;
            } else if self.skip("[") {
                self.class()?;
            } else if self.rest.starts_with([')', '|', '^', '$', '.']) {
                let operator: char = self.next()?;
                self.out.push(operator);
            } else if !self.named_class()? {
                let literal: char = self.character()?;
                self.literal(literal);
            }
        }
        Ok(())
    }

    /// Copies `*`, `{2,3}?` or the like, if that comes next.
    fn repetition(&mut self) -> bool {
        let start: &str = self.rest;
        let number = |this: &mut Self| !this.take_while(9, |byte| byte.is_ascii_digit()).is_empty();
        let is_counted = |this: &mut Self| {
            let has_least: bool = this.skip("{") && number(this);
            if has_least && this.skip(",") {
                number(this);
            }
            has_least && this.skip("}")
        };
        if !(self.skip("*") || self.skip("+") || self.skip("?") || is_counted(self)) {
            self.rest = start;
            return false;
        }
        self.skip("?");
        self.out.push_str(&start[..start.len() - self.rest.len()]);
        true
    }

    /// Nothing is captured, since only whole matches are asked for.
    fn group(&mut self) -> Result<(), String> {
        let is_valid: bool = if self.skip("?P<") || self.skip("?<") {
            let name =
                self.take_while(usize::MAX, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
            self.out.push_str("(?:");
            !name.is_empty() && self.skip(">")
        } else if self.skip("?") {
            let flags: &str = self.take_while(10, |byte| b"imsU-".contains(&byte));
            let end: char = self.next()?;
            self.folds |= flags.contains('i');
            self.out.extend(["(?", flags]);
            self.out.push(end);
            matches!(end, ':' | ')')
        } else {
            self.out.push_str("(?:");
            true
        };
        if is_valid {
            Ok(())
        } else {
            Err("it has a look-around or another unsupported group".into())
        }
    }

    fn class(&mut self) -> Result<(), String> {
        let opening = if self.skip("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        let mut is_first = true;
        while std::mem::take(&mut is_first) || !self.skip("]") {
            let start: &str = self.rest;
            if self.skip("[:") {
                self.take_while(8, |byte| byte.is_ascii_lowercase() || byte == b'^');
                if self.skip(":]") {
                    self.wide_classes += usize::from(start.starts_with("[:^"));
                    self.out.push_str(&start[..start.len() - self.rest.len()]);
                    continue;
                }
                self.rest = start;
            }
            if self.named_class()? {
                continue;
            }
            let first: char = self.character()?;
            self.literal(first);
            if !self.rest.starts_with("-]") && self.skip("-") {
                let last: char = self.character()?;
                self.wide_classes += usize::from(!last.is_ascii());
                self.out.push('-');
                self.literal(last);
            }
        }
        self.out.push(']');
        Ok(())
    }

    /// Writes `\d`, `\p{Greek}` or the like, if that comes next.
    fn named_class(&mut self) -> Result<bool, String> {
        let [b'\\', letter, ..] = *self.rest.as_bytes() else { return Ok(false) };
        let members: &str = match letter.to_ascii_lowercase() {
            b'd' => "0-9",
            b's' => r"\t\n\f\r ",
            b'w' => "0-9A-Za-z_",
            b'p' => "",
            _ => return Ok(false),
        };
        self.rest = &self.rest[2..];
        let is_braced: bool = members.is_empty() && self.skip("{");
        let is_negated: bool = letter.is_ascii_uppercase() != (is_braced && self.skip("^"));
        self.wide_classes += usize::from(is_negated || members.is_empty());
        self.out.extend([if is_negated { "[^" } else { "[" }, members]);
        if members.is_empty() {
            let is_letter = |byte: u8| byte.is_ascii_alphabetic() || byte == b'_';
            let name: &str = self.take_while(if is_braced { 40 } else { 1 }, is_letter);
            if is_braced && !self.skip("}") {
                return Err("it has a Unicode class that is not known".into());
            }
            self.out.extend(["\\p{", name, "}"]);
        }
        self.out.push(']');
        Ok(true)
    }

    /// One character, which may be escaped.
    fn character(&mut self) -> Result<char, String> {
        if !self.skip("\\") {
            return self.next();
        }
        let numbered =
            |digits, radix| u32::from_str_radix(digits, radix).ok().and_then(char::from_u32);
        let octal: &str = self.take_while(3, |byte| matches!(byte, b'0'..=b'7'));
        let escaped: Option<char> = if !octal.is_empty() {
            // A single digit would refer back to a group.
            numbered(octal, 8).filter(|_| octal.len() > 1 || octal == "0")
        } else if self.skip("x{") {
            let digits: &str = self.take_while(8, |byte| byte.is_ascii_hexdigit());
            numbered(digits, 16).filter(|_| self.skip("}"))
        } else if self.skip("x") {
            let digits: &str = self.take_while(2, |byte| byte.is_ascii_hexdigit());
            numbered(digits, 16).filter(|_| digits.len() == 2)
        } else {
            let letter: char = self.next()?;
            let control =
                "afnrtv".find(letter).map(|index| char::from(b"\x07\x0c\n\r\t\x0b"[index]));
            control.or((letter.is_ascii() && !letter.is_ascii_alphanumeric()).then_some(letter))
        };
        escaped.ok_or_else(|| "it has an escape that is not known".into())
    }
}
