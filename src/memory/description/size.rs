//! Sizes as people type them.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    Bytes(usize),
    /// Of the device's memory.
    Percent(f64),
}

/// `KiB` and a bare `K` are 1024 and `kB` is 1000, as for `dd`, and so on up to `T`, in any letter case.
/// The error says what is wrong.
pub fn parse(text: &str) -> Result<Size, &'static str> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len()));
    let number = number.replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    if whole.len() + fraction.len() == 0 || fraction.contains('.') {
        return Err("is not a size; write it as 4GiB, 512M, 1.5 GB, 4096 or 50%");
    }
    let unit = unit.trim_start().to_ascii_lowercase();
    if unit == "%" {
        let percent = number.parse().ok().filter(|&percent| percent <= 100.0);
        return percent.map(Size::Percent).ok_or("is more than all of the device's memory");
    }
    let unknown = "has an unknown unit; the units are B, K, M, G, T, KiB to TiB, kB to TB, and %";
    let scale: u128 = match unit.as_bytes() {
        b"" | b"b" | b"byte" | b"bytes" => 1,
        [prefix, rest @ ..] => {
            let power = b"kmgt".iter().position(|known| known == prefix).ok_or(unknown)? as u32 + 1;
            match rest {
                b"" | b"i" | b"ib" => 1024u128.pow(power),
                b"b" => 1000u128.pow(power),
                _ => return Err(unknown),
            }
        }
    };
    if scale == 1 && !fraction.is_empty() {
        return Err("is a fraction of a byte; add a unit, or leave out the point");
    }
    let fraction = &fraction[..fraction.len().min(18)];
    let scaled = format!("{whole}{fraction}").parse::<u128>().ok().and_then(|digits| digits.checked_mul(scale));
    let bytes = scaled.and_then(|scaled| usize::try_from(scaled / 10u128.pow(fraction.len() as u32)).ok());
    bytes.map(Size::Bytes).ok_or("is too large")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes() {
        let sizes = [("4GiB", 4 << 30), (" 4 gb", 4_000_000_000), ("512M", 512 << 20), ("1.5k", 1536), ("1_000", 1000)];
        for (text, bytes) in sizes {
            assert_eq!(parse(text), Ok(Size::Bytes(bytes)), "{text}");
        }
        assert_eq!(parse("12.5 %"), Ok(Size::Percent(12.5)));
    }

    #[test]
    fn refuses_what_is_unclear() {
        for text in ["", "GiB", "-1", "1.024", "1.2.3M", "4 gigs", "101%", "1e9", "99999999999T", "4é"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
