//! Works out a message's waits between attempts: from an expression in `Upstash-Retry-Delay`, or as QStash does by default.

use relayer_shared::{
    codec::units::Millis,
    model::retry::{MAX_WAIT, Retry},
};

const MAX_LEN: usize = 512;
const MAX_DEPTH: usize = 32;
const MAX_DEFAULT_WAIT: Millis = Millis::hours(24);

/// An expression gives milliseconds. Its variable `retried` is 0 for the first retry.
pub fn waits(expression: Option<&str>, retries: u32) -> Result<Retry, String> {
    let Some(text) = expression else {
        let wait = |retry: u32| Millis((f64::exp(2.5 * f64::from(retry)) * 1000.0) as u64).min(MAX_DEFAULT_WAIT);
        return Ok(Retry::Waits((1..=retries).map(wait).collect()));
    };
    if text.len() > MAX_LEN {
        return Err(format!("a retry delay has at most {MAX_LEN} bytes"));
    }
    let lower = text.to_lowercase();
    let wait = |retried| match evaluate(&lower, retried)? {
        millis if millis.is_nan() => Err(format!("it has no value when retried is {retried}")),
        // The cast makes a negative wait 0.
        millis => Ok(Millis(millis.ceil() as u64).min(MAX_WAIT)),
    };
    // The expression is checked even if there are no retries.
    let waits = (0..retries.max(1)).map(wait).collect::<Result<Vec<_>, String>>();
    let mut waits = waits.map_err(|cause| format!("invalid retry delay {text}: {cause}"))?;
    waits.truncate(retries as usize);
    Ok(Retry::Waits(waits))
}

fn evaluate(text: &str, retried: u32) -> Result<f64, String> {
    let mut parser = Parser { rest: text, retried: retried.into(), depth: 0 };
    let value = parser.sum()?;
    if parser.rest.trim().is_empty() { Ok(value) } else { Err(parser.expected("an operator")) }
}

/// Evaluates as it parses. Each method reads one level of precedence, from the loosest to the tightest.
struct Parser<'a> {
    rest: &'a str,
    retried: f64,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn sum(&mut self) -> Result<f64, String> {
        let mut value = self.product()?;
        loop {
            match self.take(&["+", "-"]) {
                Some("+") => value += self.product()?,
                Some(_) => value -= self.product()?,
                None => return Ok(value),
            }
        }
    }

    fn product(&mut self) -> Result<f64, String> {
        let mut value = self.power()?;
        loop {
            match self.take(&["*", "/", "%"]) {
                Some("*") => value *= self.power()?,
                Some("/") => value /= self.power()?,
                Some(_) => value %= self.power()?,
                None => return Ok(value),
            }
        }
    }

    /// Every kind of nesting passes through here, so this is where the depth is limited.
    fn power(&mut self) -> Result<f64, String> {
        if self.depth == MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        self.depth += 1;
        let value = match self.take(&["+", "-"]) {
            Some("+") => self.power()?,
            Some(_) => -self.power()?,
            None => {
                let base = self.operand()?;
                if self.take(&["**", "^"]).is_some() { base.powf(self.power()?) } else { base }
            }
        };
        self.depth -= 1;
        Ok(value)
    }

    fn operand(&mut self) -> Result<f64, String> {
        if self.take(&["("]).is_some() {
            let value = self.sum()?;
            return self.take(&[")"]).map(|_| value).ok_or_else(|| self.expected(")"));
        }
        match self.word() {
            "" => Err(self.expected("a number")),
            "retried" => Ok(self.retried),
            word if word.starts_with(|c: char| c.is_ascii_digit() || c == '.') => word
                .replace('_', "")
                .parse()
                .map_err(|_| format!("{word} is not a number; waits are milliseconds, with no unit")),
            name => self.call(name),
        }
    }

    fn call(&mut self, name: &str) -> Result<f64, String> {
        self.take(&["("]).ok_or_else(|| format!("the only variable is retried, not {name}"))?;
        let mut arguments = vec![self.sum()?];
        while self.take(&[","]).is_some() {
            arguments.push(self.sum()?);
        }
        self.take(&[")"]).ok_or_else(|| self.expected(")"))?;
        Ok(match (name, &arguments[..]) {
            ("pow", [base, exponent]) => base.powf(*exponent),
            ("sqrt", [value]) => value.sqrt(),
            ("abs", [value]) => value.abs(),
            ("exp", [value]) => value.exp(),
            ("floor", [value]) => value.floor(),
            ("ceil", [value]) => value.ceil(),
            ("round", [value]) => value.round(),
            ("min", all) => all.iter().copied().fold(f64::INFINITY, f64::min),
            ("max", all) => all.iter().copied().fold(f64::NEG_INFINITY, f64::max),
            _ => {
                return Err("the functions are pow(a, b), min, max, and with one argument sqrt, abs, exp, floor, ceil and round".to_owned());
            }
        })
    }

    fn take(&mut self, signs: &[&'static str]) -> Option<&'static str> {
        let rest = self.rest.trim_start();
        let sign = signs.iter().find(|sign| rest.starts_with(**sign))?;
        self.rest = &rest[sign.len()..];
        Some(sign)
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let end = rest.find(|c: char| !(c.is_ascii_alphanumeric() || c == '.' || c == '_')).unwrap_or(rest.len());
        let word;
        (word, self.rest) = rest.split_at(end);
        word
    }

    fn expected(&self, what: &str) -> String {
        match self.rest.trim() {
            "" => format!("expected {what} at the end"),
            rest => format!("expected {what} before {rest}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn millis(expression: Option<&str>, retries: u32) -> Vec<u64> {
        let Retry::Waits(waits) = waits(expression, retries).unwrap() else { unreachable!() };
        waits.into_iter().map(|wait| wait.0).collect()
    }

    #[test]
    fn the_default_waits_grow_up_to_a_day() {
        assert_eq!(millis(None, 6), [12_182, 148_413, 1_808_042, 22_026_465, 86_400_000, 86_400_000]);
    }

    #[test]
    fn expressions_have_the_usual_precedence_and_are_kept_in_range() {
        for (expression, expected) in [
            ("1000 * (1 + retried)", [1000, 2000, 3000]),
            (" POW(2, Retried)*1e3 ", [1000, 2000, 4000]),
            ("max(10, min(2 ** retried ^ 2 * 5, 60))", [10, 10, 60]),
            ("10 - 4 - 2 * retried - -1", [7, 5, 3]),
            ("floor(sqrt(abs(-10))) + ceil(0.1) + round(exp(1)) + 7 % 4", [10, 10, 10]),
            ("1 / retried - 1", [MAX_WAIT.0, 0, 0]),
        ] {
            assert_eq!(millis(Some(expression), 3), expected, "{expression}");
        }
    }

    #[test]
    fn errors_name_their_cause() {
        let deep = format!("{}1", "(".repeat(40));
        for (expression, cause) in [
            ("5s", "with no unit"),
            ("retries * 2", "the only variable"),
            ("pow(2)", "the functions are"),
            ("(1 + 2", "expected ) at the end"),
            ("1 2", "expected an operator before 2"),
            ("sqrt(-1)", "no value"),
            (&deep, "nested"),
        ] {
            let error = waits(Some(expression), 0).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }

    /// An expression with all its parentheses, and its value when `retried` is 2.
    fn expression() -> impl Strategy<Value = (String, f64)> {
        let leaf = prop_oneof![
            (0..100u8).prop_map(|number| (number.to_string(), number.into())),
            Just(("retried".to_owned(), 2.0))
        ];
        leaf.prop_recursive(4, 16, 2, |inner| {
            (inner.clone(), inner, 0..4).prop_map(|((a, x), (b, y), operator): ((String, f64), _, _)| match operator {
                0 => (format!("({a}+ {b})"), x + y),
                1 => (format!("({a} -{b})"), x - y),
                2 => (format!("({a}*{b})"), x * y),
                _ => (format!("max({a} , {b})"), x.max(y)),
            })
        })
    }

    proptest! {
        #![proptest_config(relayer_shared::seeded!())]

        #[test]
        fn an_expression_has_its_value((text, value) in expression()) {
            prop_assert_eq!(evaluate(&text, 2), Ok(value));
        }

        #[test]
        fn any_text_gives_an_error_or_waits_in_range(text in "(retried|pow|max|[-+*/^%(),. 0-9é]){0,30}") {
            prop_assert!(waits(Some(&text), 3).map_or(true, |retry| retry.count() == 3 && retry.longest_wait() <= MAX_WAIT));
        }
    }
}
