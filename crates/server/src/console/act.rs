//! Forms and buttons. Each names a route, and is left out for a token that may not call it.
//! `forms.js` reads the attributes that are written here.

use std::fmt::Display;

use maud::{Markup, html};
use sentinel_policy::Digest;

use crate::call::Call;

#[derive(Default)]
pub struct Act {
    address: String,
    is_allowed: bool,
    class: &'static str,
    confirm: Option<String>,
    done: Option<&'static str>,
    then: Option<String>,
    show: Option<&'static str>,
    key: Option<char>,
    edit: Option<&'static str>,
    fixed: serde_json::Map<String, serde_json::Value>,
}

impl Act {
    /// `address` is a method and a path, in which `{name}` takes the field of that name.
    pub fn new(call: &Call, address: impl Into<String>) -> Self {
        let address = address.into();
        let (method, path) = address.split_once(' ').unwrap_or_default();
        let route = call.app.routes.find(method, path.split('?').next().unwrap_or_default());
        debug_assert!(route.is_ok(), "there is no route `{address}`");
        Self {
            is_allowed: route.is_ok_and(|it| it.0.role.is_none_or(|role| call.may(role))),
            address,
            ..Self::default()
        }
    }

    pub fn confirm(self, question: impl Into<String>) -> Self {
        Self { confirm: Some(question.into()), ..self }
    }

    /// What to say once it has worked.
    pub fn done(self, message: &'static str) -> Self {
        Self { done: Some(message), ..self }
    }

    /// Where to go next. `{name}` takes that field of the reply.
    pub fn then(self, link: impl Into<String>) -> Self {
        Self { then: Some(link.into()), ..self }
    }

    /// Shows this field of the reply beneath the form.
    pub fn show(self, field: &'static str) -> Self {
        Self { show: Some(field), ..self }
    }

    /// A field that is always sent.
    pub fn with(mut self, name: &str, value: impl serde::Serialize) -> Self {
        self.fixed.insert(name.to_owned(), serde_json::json!(value));
        self
    }

    /// The key that presses its button while its card has the focus.
    pub fn key(self, key: char) -> Self {
        Self { key: Some(key), ..self }
    }

    /// The form replaces `loaded`, and nothing that was saved since. Leaving it unsaved asks first.
    pub fn replacing(self, loaded: &str) -> Self {
        Self { edit: Some("whole"), ..self.with("digest", Digest::of(loaded)) }
    }

    /// The form sends only the fields that were changed. Leaving it unsaved asks first.
    pub fn changes_only(self) -> Self {
        Self { edit: Some("changes"), ..self }
    }

    pub fn danger(self) -> Self {
        Self { class: "danger", ..self }
    }

    pub fn primary(self) -> Self {
        Self { class: "primary", ..self }
    }

    /// Asks first, and then deletes.
    pub fn removal(call: &Call, path: impl Display, what: impl Display) -> Self {
        Self::new(call, format!("DELETE {path}"))
            .confirm(format!("Remove {what}?"))
            .done("Removed")
            .danger()
    }

    pub fn button(self, label: &str) -> Markup {
        let button = html! { button class=(self.class) data-key=[self.key] { (label) } };
        self.around("inline", button)
    }

    pub fn form(self, label: &str, fields: Markup) -> Markup {
        self.around("stack", html! { (fields) div.actions { button.primary { (label) } } })
    }

    /// A button that saves what the route gives as a file.
    pub fn download(self, label: &str, file: &str) -> Markup {
        html! { @if self.is_allowed { form.inline data-api=(self.address) data-save=(file) { fieldset { button.small { (label) } } } } }
    }

    /// `inside` brings its own buttons.
    pub fn around(self, class: &str, inside: Markup) -> Markup {
        let Self { address, is_allowed, confirm, done, then, show, edit, fixed, .. } = self;
        let fixed = (!fixed.is_empty()).then(|| serde_json::Value::from(fixed).to_string());
        html! { @if is_allowed {
            form class=(class) data-api=(address) data-confirm=[confirm] data-done=[done] data-then=[then] data-show=[show] data-edit=[edit] data-fixed=[fixed] {
                fieldset { (inside) }
                output data-keep {}
            }
        } }
    }
}

pub fn field(label: &str, hint: &str, control: Markup) -> Markup {
    html! { label.field { span { (label) } (control) @if !hint.is_empty() { small { (super::parts::quoted(hint)) } } } }
}

pub fn required(label: &str, name: &str, example: &str) -> Markup {
    field(label, "", html! { input name=(name) placeholder=(example) required autocomplete="off"; })
}

/// It is left out of the request when it is empty.
pub fn optional(label: &str, name: &str, hint: &str) -> Markup {
    field(label, hint, html! { input name=(name) autocomplete="off"; })
}

pub fn area(label: &str, name: &str, value: &str) -> Markup {
    // A parser drops the first line break of a text area.
    field(label, "", html! { textarea name=(name) rows="4" data-type="text" { "\n" (value) } })
}

/// Lines of a name and a value, which are sent as one object.
pub fn pairs(label: &str, name: &str, hint: &str) -> Markup {
    field(
        label,
        hint,
        html! { textarea name=(name) rows="2" data-type="pairs" spellcheck="false" autocomplete="off" {} },
    )
}

pub fn source(label: &str, text: &str) -> Markup {
    field(
        label,
        "",
        html! { textarea.source name="text" rows="18" spellcheck="false" data-type="text" { "\n" (text) } },
    )
}

pub fn choice<T: Display>(
    label: &str,
    name: &str,
    options: impl IntoIterator<Item = T>,
    chosen: &str,
) -> Markup {
    let options = options.into_iter().map(|it| it.to_string());
    field(
        label,
        "",
        html! { select name=(name) { @for option in options { option selected[option == chosen] { (option) } } } },
    )
}

pub fn switch(label: &str, name: &str, is_on: bool) -> Markup {
    html! { label.switch { input type="checkbox" name=(name) checked[is_on]; (label) } }
}

/// Checkboxes that are sent as one list.
pub fn several<T: Display + PartialEq>(
    label: &str,
    name: &str,
    options: &[T],
    chosen: &[T],
) -> Markup {
    html! { @if !options.is_empty() { fieldset.several { legend { (label) } @for option in options {
        label.switch { input type="checkbox" name=(name) value=(option) data-type="several" checked[chosen.contains(option)]; (option) }
    } } } }
}
