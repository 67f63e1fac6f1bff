//! Amounts of memory and storage, as Kubernetes writes them.

/// A quantity as the apiserver returns it, such as `10Mi`, `5G` or `1e9`.
pub fn bytes(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let (base, unit) = match quantity[number.len()..].strip_suffix('i') {
        Some(unit) => (1024_f64, unit),
        None => (1000_f64, &quantity[number.len()..]),
    };
    let units = ["m", "", "k", "M", "G", "T", "P", "E"];
    let position = units.iter().position(|it| *it == unit.replace('K', "k"))?;
    Some((number.parse::<f64>().ok()? * base.powi(position as i32 - 1)) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_is_read_in_each_of_its_forms() {
        for (quantity, expected) in [
            ("10Mi", 10_485_760),
            ("3Ki", 3072),
            ("3k", 3000),
            ("5G", 5_000_000_000),
            ("1e9", 1_000_000_000),
            ("1288490188800m", 1_288_490_188),
            ("512", 512),
        ] {
            assert_eq!(bytes(quantity), Some(expected), "{quantity}");
        }
    }
}
