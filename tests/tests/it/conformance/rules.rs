//! The CEL rules of custom resources.

use super::definitions::{KEYED, define, is_judged, widget};
use super::session::{Answer, Session};

super::cases! {
    rules_have_kubernetes_types_and_functions,
    a_rule_that_cannot_work_is_refused_in_its_definition,
    a_rule_over_unbounded_values_is_refused_by_its_estimated_cost,
    a_rule_chooses_its_message_reason_and_field,
    a_transition_rule_compares_with_the_old_value,
    a_new_rule_spares_a_value_only_while_it_is_unchanged,
}

const PROPERTIES: &str = "
    i: {type: integer}, w: {type: number}, s: {type: string, maxLength: 9}, x-y: {type: integer},
    absent: {type: string}, nothing: {type: string, nullable: true}, o: {type: object},
    l: {type: array, maxItems: 5, items: {type: integer}},
    m: {type: object, maxProperties: 5, additionalProperties: {type: integer}},
    set: {type: array, maxItems: 5, x-kubernetes-list-type: set, items: {type: string}},
    objs: {type: array, maxItems: 5, items: {type: object, properties: {k: {type: string}}}},
    t: {type: string, format: date-time}, du: {type: string, format: duration},
    by: {type: string, format: byte}, either: {x-kubernetes-int-or-string: true},
    free: {type: object, x-kubernetes-preserve-unknown-fields: true},
    any: {x-kubernetes-preserve-unknown-fields: true},
    emb: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}";
const VALUES: &str = "spec: {
    i: 1, w: 2, s: abc, x-y: 1, nothing: null, o: {}, l: [3, 1, 2], m: {k: 1}, set: [a, b],
    objs: [{k: a}, {k: b}], t: '2024-01-02T10:00:00Z', du: 1h30m, by: aGk=, either: 5%,
    emb: {apiVersion: v1, kind: Pod, metadata: {name: p}}}";
const TRUTHS: &str = "\
self.i == 1 && self.i < 1.5 && type(self.w) == double && self.o != null
!has(self.nothing) && (self.absent == 'a' || true) && self.?absent.orValue('z') == 'z'
self.m.k == 1 && 'k' in self.m && {'k': 1} == self.m && self.m.all(k, v, self.m[k] == v)
[3, 1, 2] == self.l && self.l != [1, 2, 3] && self.set == ['b', 'a'] && size(self.set + ['a']) == 2
self.l.map(x, x * 2) == [6, 2, 4] && self.l.filter(x, x > 1).size() == 2 && 1 in self.l
self.l.sum() == 6 && self.l.min() == 1 && self.l.max() == 3 && !self.l.isSorted() && self.l.indexOf(1) == 1
self.l.first().value() == 3 && sets.contains(self.l, [1]) && self.m.transformMap(k, v, v + 1).k == 2
self.objs.all(a, self.objs.exists_one(b, a == b))
self.s.matches('^a.c$') && self.s.find('[b-c]+') == 'bc' && self.s.findAll('.', 2) == ['a', 'b']
self.s.replace('b', '/').split('/') == ['a', 'c'] && '%s %d'.format([self.s, self.i]) == 'abc 1'
self.t + self.du > timestamp('2024-01-02T11:00:00Z') && self.du == duration('90m') && self.by == b'hi'
type(self.either) == string && self.x__dash__y == 1 && self.emb.metadata.name == 'p'
url('https://a.example:80/a b?k=1').getEscapedPath() == '/a%20b' && url('/?k=1').getQuery() == {'k': ['1']} && !isURL('a')
quantity('1Gi').isGreaterThan(quantity('1G')) && quantity('1k').add(1).asInteger() == 1001
cidr('192.0.2.0/24').containsIP('192.0.2.1') && !isIP('a') && semver('v1.2', true).minor() == 2
format.dns1123Label().validate('A').hasValue() && !format.dns1123LabelPrefix().validate('a-').hasValue()";
const MISTAKES: &str = "\
self.i == 1.0
self.s == null
self.nope
self.i
self.s.matches('(')
duration('x') > self.du
self.free.a == 1
has(self.any)
has(self.emb.metadata.labels)
[1, 'a'].size() == 2
self.l.sort() == self.l
math.greatest(1, 2) == 2
self.s.all(c, true)
self.o == self.objs[0]
self.i ==";

/// A `spec` with these properties and these items of `x-kubernetes-validations`.
fn spec(properties: &str, rules: &str) -> String {
    format!(
        "spec: {{type: object, properties: {{{properties}}}, x-kubernetes-validations: [{rules}]}}"
    )
}

/// Adds the fields, reasons and messages of a refusal to what is compared between back ends.
fn note_causes(s: &Session, answer: Answer) -> usize {
    let causes = answer.is(422).body["details"]["causes"].take();
    let count: usize = causes.as_array().unwrap().len();
    s.note("the causes", causes);
    count
}

fn rules_have_kubernetes_types_and_functions(s: &Session) {
    // Each must hold, so its negation must fail.
    let rules = TRUTHS
        .lines()
        .map(|rule| format!("{{rule: \"{rule}\"}}, {{rule: \"!({rule})\", message: negated}}"));
    define(s, &spec(PROPERTIES, &Vec::from_iter(rules).join(", ")));
    let answer = s.post("widgets", &widget("a", VALUES));
    assert!(!answer.body.to_string().contains(" rule: "), "{}", answer.body);
    assert_eq!(note_causes(s, answer), TRUTHS.lines().count());
}

fn a_rule_that_cannot_work_is_refused_in_its_definition(s: &Session) {
    for rule in MISTAKES.lines() {
        is_judged(s, &spec(PROPERTIES, &format!("{{rule: \"{rule}\"}}")), "rule");
    }
    for (field, value) in [
        ("message", "' '"),
        ("messageExpression", "self.i"),
        ("reason", "Because"),
        ("fieldPath", ".nope"),
        ("optionalOldSelf", "true"),
    ] {
        is_judged(s, &spec(PROPERTIES, &format!("{{rule: 'true', {field}: {value}}}")), field);
    }
    let items = "items: {type: integer, x-kubernetes-validations: [{rule: self == oldSelf}]}";
    is_judged(s, &format!("a: {{type: array, {items}}}"), "rule").says("uncorrelatable");
}

fn a_rule_over_unbounded_values_is_refused_by_its_estimated_cost(s: &Session) {
    let list = |items: &str, length: &str| {
        format!("l: {{type: array, {items} items: {{type: string, {length}}}}}")
    };
    let (bounded, unbounded) = (list("maxItems: 64,", "maxLength: 253"), list("", ""));
    for rule in [
        "self.l.all(x, x.matches('^a+$'))",
        "self.l.all(x, self.l.exists_one(y, x == y))",
        "self.l.isSorted()",
    ] {
        let rule = format!("{{rule: \"{rule}\"}}");
        is_judged(s, &spec(&bounded, &rule), "-");
        is_judged(s, &spec(&unbounded, &rule), "rule").says("exceeds budget");
    }
    is_judged(s, &spec(&unbounded, "{rule: \"self.l.all(x, x != '')\"}"), "-");
    let counted = "{rule: 'true', messageExpression: \"'it has ' + string(size(self.l))\"}";
    is_judged(s, &spec(&bounded, counted), "messageExpression");
}

fn a_rule_chooses_its_message_reason_and_field(s: &Session) {
    let rules = r#"{rule: self.i > 1}, {rule: self.i > 2, message: small},
        {rule: self.i > 3, messageExpression: "'%d is small'.format([self.i])", reason: FieldValueForbidden},
        {rule: self.i > 4, messageExpression: "' '", message: fallback, fieldPath: .s, reason: FieldValueRequired},
        {rule: self.i > 5, fieldPath: ".m['a.b']", reason: FieldValueDuplicate},
        {rule: "self.absent == 'a'"}"#;
    define(s, &spec(PROPERTIES, rules));
    assert_eq!(note_causes(s, s.post("widgets", &widget("a", VALUES)).says("1 is small")), 6);
}

fn a_transition_rule_compares_with_the_old_value(s: &Session) {
    let ruled = |rule: &str| format!("{{type: integer, x-kubernetes-validations: [{{{rule}}}]}}");
    let (fixed, rising) = (ruled("rule: self == oldSelf"), ruled("rule: self >= oldSelf"));
    let from_zero = "x-kubernetes-validations: [{rule: 'oldSelf.hasValue() ? self.a >= oldSelf.value().a : self.a == 0', optionalOldSelf: true}]";
    let item = format!(
        "{{type: object, required: [k], properties: {{k: {{type: string}}, a: {rising}}}}}"
    );
    let properties = format!(
        "fixed: {fixed}, keyed: {{{KEYED}, items: {item}}},
         count: {{type: object, properties: {{a: {{type: integer}}}}, {from_zero}}}"
    );
    define(s, &format!("{}, status: {rising}", spec(&properties, "")));
    s.post("widgets", &widget("a", "spec: {count: {a: 1}}")).blames("spec.count");
    s.create("widgets", &widget("a", "spec: {count: {a: 0}, keyed: [{k: a, a: 5}]}"));
    s.merge("widgets/a", "{spec: {fixed: 1, count: {a: 2}, keyed: [{k: b, a: 1}, {k: a, a: 6}]}}")
        .is(200);
    for patch in ["{fixed: 2}", "{count: {a: 1}}", "{keyed: [{k: a, a: 5}]}"] {
        assert_eq!(note_causes(s, s.merge("widgets/a", &format!("{{spec: {patch}}}"))), 1);
    }
    s.merge("widgets/a/status", "{status: 2}").is(200);
    s.merge("widgets/a/status", "{status: 1}").blames("status");
}

fn a_new_rule_spares_a_value_only_while_it_is_unchanged(s: &Session) {
    let properties = "low: {type: integer}, high: {type: integer}, other: {type: integer}";
    define(s, &spec(properties, ""));
    s.create("widgets", &widget("a", "spec: {low: 2, high: 1}"));
    define(
        s,
        &format!(
            "beside: {{type: integer}}, {}",
            spec(properties, "{rule: self.low <= self.high}")
        ),
    );
    s.merge("widgets/a", "{spec: {other: 1}}").blames("spec");
    s.merge("widgets/a", "{beside: 1}").is(200);
    s.merge("widgets/a", "{spec: {high: 2}}").is(200);
}
