//! Rewrites a pattern from Go's syntax to that of `regex-syntax`. There, `\d` and its like go beyond
//! ASCII, `[`, `&&` and `--` mean something within a class, and `\Q` and a lone `{` are errors.

use std::fmt::Write;

#[derive(Default)]
pub(super) struct Translator<'a> {
    rest: &'a str,
    pub(super) out: String,
    /// How many classes may hold much of Unicode.
    pub(super) wide_classes: usize,
    /// Whether a part of it ignores case.
    pub(super) folds: bool,
}

impl<'a> Translator<'a> {
    pub(super) fn translate(text: &'a str) -> Result<Self, String> {
        let mut translator = Self { rest: text, ..Self::default() };
        translator.pattern().map(|()| translator)
    }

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
