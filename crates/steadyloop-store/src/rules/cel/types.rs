//! The types of expressions, and the signatures of the functions that Kubernetes 1.34 has.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use crate::model::{Schema, Shape};

/// Each line has names, then their overloads between semicolons: the parameters and the result.
/// A name that starts with a dot is a method, and its first parameter is the receiver. `A` and `B`
/// stand for any type. `a|b` stands for an overload with each, and `_` for the same again.
const SIGNATURES: &str = "
_&&_ _||_ = bool bool bool
!_ @not_strictly_false = bool bool
_?_:_ = bool A A A
_==_ _!=_ = A A bool
_<_ _<=_ _>_ _>=_ = bool|string|bytes|timestamp|duration _ bool; int int|uint|double bool; \
    uint int|uint|double bool; double int|uint|double bool
-_ = int|double _
_+_ = int|uint|double|string|bytes|duration _ _; list<A> list<A> list<A>; \
    timestamp duration timestamp; duration timestamp timestamp
_-_ = int|uint|double|duration _ _; timestamp duration timestamp; timestamp timestamp duration
_*_ _/_ = int|uint|double _ _
_%_ = int|uint _ _
_[_] = list<A> int A; map<A,B> A B; optional<list<A>> int optional<A>; optional<map<A,B>> A optional<B>
_[?_] = list<A>|optional<list<A>> int optional<A>; map<A,B>|optional<map<A,B>> A optional<B>
@in = A list<A>|map<A,B> bool
cel.@mapInsert = map<A,B> A B map<A,B>; map<A,B> map<A,B> map<A,B>
size .size = string|bytes|list<A>|map<A,B> int
dyn = A dyn
type = A type
bool = bool|string bool
bytes = bytes|string bytes
double = int|uint|double|string double
int = int|uint|double|string|timestamp|duration int
uint = int|uint|double|string uint
string = string|bool|int|uint|double|bytes|timestamp|duration|IP|CIDR string
duration = duration|string duration
timestamp = timestamp|string|int timestamp
.getFullYear .getMonth .getDayOfYear .getDayOfMonth .getDate .getDayOfWeek = timestamp int; timestamp string int
.getHours .getMinutes .getSeconds .getMilliseconds = timestamp|duration int; timestamp string int
.contains .startsWith .endsWith .matches matches = string string bool
.charAt = string int string
.indexOf .lastIndexOf = string string int; string string int int; list<A> A int
.lowerAscii .upperAscii .trim strings.quote = string string
.replace = string string string string; string string string int string
.split .findAll = string string list<string>; string string int list<string>
.find = string string string
.substring = string int string; string int int string
.join = list<string> string; list<string> string string
.format = string list<dyn> string
.isSorted = list<int>|list<uint>|list<double>|list<bool>|list<string>|list<bytes>|list<timestamp>|list<duration> bool
.sum .min .max = list<int> int; list<uint> uint; list<double> double; list<duration> duration
.min .max = list<bool> bool; list<string> string; list<bytes> bytes; list<timestamp> timestamp
sets.contains sets.equivalent sets.intersects = list<A> list<A> bool
optional.of optional.ofNonZeroValue = A optional<A>
optional.none = optional<A>
optional.unwrap .unwrapOpt = list<optional<A>> list<A>
.first .last = list<A> optional<A>
.hasValue = optional<A> bool
.value = optional<A> A
.or = optional<A> optional<A> optional<A>
.orValue = optional<A> A A
isURL isQuantity isIP isCIDR isSemver ip.isCanonical = string bool
url = string URL
.getScheme .getHost .getHostname .getPort .getEscapedPath = URL string
.getQuery = URL map<string,list<string>>
quantity = string Quantity
sign .asInteger = Quantity int
.isInteger = Quantity bool
.asApproximateFloat = Quantity double
.add .sub = Quantity Quantity|int Quantity
.isGreaterThan .isLessThan = Quantity|Semver _ bool
.compareTo = Quantity|Semver _ int
isSemver = string bool bool
semver = string Semver; string bool Semver
.major .minor .patch = Semver int
ip = string IP
.family = IP int
.isUnspecified .isLoopback .isLinkLocalMulticast .isLinkLocalUnicast .isGlobalUnicast = IP bool
cidr = string CIDR
.containsIP = CIDR IP|string bool
.containsCIDR = CIDR CIDR|string bool
.ip = CIDR IP
.masked = CIDR CIDR
.prefixLength = CIDR int
format.named = string optional<Format>
format.dns1123Label format.dns1123Subdomain format.dns1035Label format.qualifiedName format.labelValue = Format
format.dns1123LabelPrefix format.dns1123SubdomainPrefix format.dns1035LabelPrefix = Format
format.uri format.uuid format.byte format.date format.datetime = Format
.validate = Format string optional<list<string>>";

/// The parameters of each overload, with its result last.
pub(super) static FUNCTIONS: LazyLock<BTreeMap<&str, Vec<Vec<Type>>>> = LazyLock::new(|| {
    let mut functions: BTreeMap<&str, Vec<Vec<Type>>> = BTreeMap::new();
    for (names, overloads) in SIGNATURES.lines().filter_map(|line| line.split_once(" = ")) {
        for words in overloads.split(';').map(str::split_whitespace) {
            let choices = words.clone().find(|word| word.contains('|')).unwrap_or_default();
            for choice in choices.split('|') {
                let pick =
                    |word| Type::parse(if word == choices || word == "_" { choice } else { word });
                for name in names.split(' ') {
                    functions.entry(name).or_default().push(words.clone().map(pick).collect());
                }
            }
        }
    }
    functions
});

#[derive(Clone, Debug)]
pub(super) enum Type<'a> {
    /// Known only when the rule runs.
    Dyn,
    /// In a signature, `A` or `B`. Elsewhere, what the items of `[]` are.
    Parameter(usize),
    Named(&'static str),
    /// A `list`, a `map` or an `optional`, of these.
    Generic(&'static str, Vec<Self>),
    Object(&'a Schema),
    /// An object's `metadata`, of which rules see two fields.
    Metadata,
}

/// What `A` and `B` stand for in one call.
pub(super) type Bindings<'a> = [Option<Type<'a>>; 2];

impl<'a> Type<'a> {
    fn parse(text: &'static str) -> Self {
        match (text, text.strip_suffix('>').and_then(|text| text.split_once('<'))) {
            (_, Some(("map", inner))) => {
                Self::Generic("map", inner.splitn(2, ',').map(Self::parse).collect())
            }
            (_, Some((name, inner))) => Self::parse(inner).within(name),
            ("dyn", _) => Self::Dyn,
            ("A", _) => Self::Parameter(0),
            ("B", _) => Self::Parameter(1),
            _ => Self::Named(text),
        }
    }

    /// A `list` or an `optional` of this.
    pub(super) fn within(self, generic: &'static str) -> Self {
        Self::Generic(generic, vec![self])
    }

    /// `None` for a value that rules cannot see, since its schema has no type.
    pub(super) fn of(schema: &'a Schema) -> Option<Self> {
        Some(match (schema.shape, schema.keyword("format").text()) {
            (Shape::Any, _) => return None,
            (Shape::List, _) => Self::of(schema.element())?.within("list"),
            (Shape::Object, _) if is_map(schema) => {
                Self::Generic("map", vec![Self::Named("string"), Self::of(schema.element())?])
            }
            (Shape::Object, _) => Self::Object(schema),
            (Shape::Text, "date" | "date-time") => Self::Named("timestamp"),
            (Shape::Text, "duration") => Self::Named("duration"),
            (Shape::Text, _) => Self::Named("string"),
            (Shape::Base64, _) => Self::Named("bytes"),
            (Shape::Boolean, _) => Self::Named("bool"),
            (Shape::Int32 | Shape::Int64, _) => Self::Named("int"),
            (Shape::Number, _) => Self::Named("double"),
            _ => Self::Dyn,
        })
    }

    pub(super) fn is(&self, name: &str) -> bool {
        matches!(self, Self::Named(own) | Self::Generic(own, _) if *own == name)
    }

    /// How many types it is made of.
    pub(super) fn size(&self) -> usize {
        let Self::Generic(_, parts) = self else { return 1 };
        1 + parts.iter().map(Self::size).sum::<usize>()
    }

    /// The type that values of both types have, if they can be mixed.
    pub(super) fn join(&self, other: &Self) -> Option<Self> {
        let takes_null = |kind: &Self| {
            let has_no_null =
                ["bool", "bytes", "double", "int", "uint", "string", "type", "list", "map"];
            !has_no_null.iter().any(|name| kind.is(name))
        };
        match (self, other) {
            (Self::Parameter(_), known) | (known, Self::Parameter(_)) => Some(known.clone()),
            (Self::Dyn, _) | (_, Self::Dyn) => Some(Self::Dyn),
            (Self::Named("null"), known) | (known, Self::Named("null")) => {
                takes_null(known).then(|| known.clone())
            }
            (Self::Generic(name, ours), Self::Generic(other, theirs)) if name == other => {
                let parts = ours.iter().zip(theirs).map(|(ours, theirs)| ours.join(theirs));
                Some(Self::Generic(name, parts.collect::<Option<_>>()?))
            }
            (Self::Named(name), _) => other.is(name).then(|| self.clone()),
            (Self::Object(ours), Self::Object(theirs)) => {
                std::ptr::eq(*ours, *theirs).then(|| self.clone())
            }
            (Self::Metadata, Self::Metadata) => Some(Self::Metadata),
            _ => None,
        }
    }

    /// Whether this parameter of a signature takes an argument of the type `given`.
    pub(super) fn takes(&self, given: &Self, bindings: &mut Bindings<'a>) -> bool {
        match (self, given) {
            (Self::Parameter(index), _) => {
                let bound = &mut bindings[*index];
                *bound =
                    bound.as_ref().map_or_else(|| Some(given.clone()), |bound| bound.join(given));
                bound.is_some()
            }
            (Self::Generic(name, wanted), Self::Generic(other, parts)) => {
                name == other
                    && wanted.iter().zip(parts).all(|(wanted, part)| wanted.takes(part, bindings))
            }
            (Self::Generic(_, wanted), Self::Dyn) => {
                wanted.iter().all(|wanted| wanted.takes(given, bindings))
            }
            _ => self.join(given).is_some(),
        }
    }

    pub(super) fn bound(&self, bindings: &Bindings<'a>) -> Self {
        match self {
            Self::Parameter(index) => bindings[*index].clone().unwrap_or_else(|| self.clone()),
            Self::Generic(name, parts) => {
                Self::Generic(name, parts.iter().map(|part| part.bound(bindings)).collect())
            }
            _ => self.clone(),
        }
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Dyn | Self::Parameter(_) => f.write_str("dyn"),
            Self::Named(name) => f.write_str(name),
            Self::Generic(name, parts) => write!(f, "{name}({})", listed(parts.iter())),
            Self::Object(_) | Self::Metadata => f.write_str("object"),
        }
    }
}

pub(super) fn listed<'a>(types: impl Iterator<Item = &'a Type<'a>>) -> String {
    types.map(Type::to_string).collect::<Vec<_>>().join(", ")
}

/// Whether an object has keys of the user's choice, rather than fields.
pub(super) fn is_map(schema: &Schema) -> bool {
    schema.element.is_some() && schema.properties.is_empty()
}

/// The property that a name in a rule stands for, such as `a-b` for `a__dash__b`.
pub(super) fn unescape(name: &str) -> String {
    let mut parts = name.split("__");
    let mut property: String = parts.next().unwrap_or_default().to_owned();
    while let Some(word) = parts.next() {
        property += match word {
            "underscores" => "__",
            "dot" => ".",
            "dash" => "-",
            "slash" => "/",
            reserved => reserved,
        };
        property += parts.next().unwrap_or_default();
    }
    property
}
