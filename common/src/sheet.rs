//! A row of a table of named figures.

pub struct Row {
    pub line: u64,
    pub fields: Vec<Field>,
}

pub struct Field {
    /// Its name's letters and digits, in lower case.
    pub column: String,
    pub text: String,
    /// None unless the text is clearly one number.
    pub number: Option<f64>,
}

impl Row {
    /// By a name such as `input_tokens`. None if the field is empty.
    pub fn field(&self, name: &str) -> Option<&Field> {
        let column = name.replace('_', "");
        self.fields
            .iter()
            .find(|field| field.column == column && !field.text.is_empty())
    }
}
