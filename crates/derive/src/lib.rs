//! `#[derive(Tuple)]`. The code that it writes encodes each field straight into a ring, and
//! borrows it straight from there.

use heck::{ToShoutySnakeCase, ToSnakeCase};
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DataEnum, DeriveInput, Error, Fields, Generics, Lifetime, parse_quote};

/// Makes a struct a tuple, or an enum of such structs a set of named streams or inputs.
///
/// A struct's fields are the stream's fields. Each variant of an enum holds one struct, and gets a
/// constant for wiring: `Parsed::Good(Word)` is the stream `good` and the constant `Parsed::GOOD`.
#[proc_macro_derive(Tuple)]
pub fn derive_tuple(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    let input = syn::parse_macro_input!(input as DeriveInput);
    let code = match &input.data {
        Data::Struct(data) if !matches!(data.fields, Fields::Unnamed(_)) => {
            Ok(for_struct(&input, &data.fields))
        }
        Data::Enum(data) if !data.variants.is_empty() => for_enum(&input, data),
        _ => Err(Error::new_spanned(
            &input.ident,
            "a tuple is a struct with named fields, or an enum whose variants each hold one",
        )),
    };
    code.unwrap_or_else(Error::into_compile_error).into()
}

fn for_struct(input: &DeriveInput, fields: &Fields) -> TokenStream {
    let fields: Vec<_> = fields.iter().filter_map(|field| field.ident.as_ref()).collect();
    let names = fields.iter().map(|field| field.unraw().to_string());
    let positions = 0..fields.len();
    let emit = quote! {
        fn streams() -> ::std::vec::Vec<::ardea::encoding::Stream> {
            let names = <Self as ::ardea::encoding::Fields>::NAMES;
            ::std::vec![::ardea::encoding::Stream::new(::ardea::encoding::DEFAULT_STREAM, names)]
        }

        #[inline(always)]
        fn encode(&self, _encoder: &mut ::ardea::encoding::Encoder<'_>) {
            #(::ardea::encoding::Encode::encode(&self.#fields, _encoder);)*
        }

        #[inline(always)]
        fn hash_field(&self, position: usize, hash: u64) -> u64 {
            match position {
                #(#positions => ::ardea::encoding::Encode::hash_key(&self.#fields, hash),)*
                _ => hash,
            }
        }
    };
    let decode = quote! {
        let _decoder = &mut ::ardea::encoding::Decoder::new(_values);
        ::std::result::Result::Ok(Self { #(#fields: ::ardea::encoding::Value::decode(_decoder)?),* })
    };
    let (name, traits) = (&input.ident, implement(input, &emit, &decode));
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    quote! {
        #traits

        impl #parameters ::ardea::encoding::Fields for #name #arguments #bounds {
            const NAMES: &'static [&'static str] = &[#(#names),*];
        }
    }
}

fn for_enum(input: &DeriveInput, data: &DataEnum) -> syn::Result<TokenStream> {
    let types = data.variants.iter().map(|variant| match &variant.fields {
        Fields::Unnamed(fields) if fields.unnamed.len() == 1 => Ok(&fields.unnamed[0].ty),
        _ => Err(Error::new_spanned(variant, "each variant holds one struct that derives `Tuple`")),
    });
    let types = types.collect::<syn::Result<Vec<_>>>()?;
    let variants: Vec<_> = data.variants.iter().map(|variant| &variant.ident).collect();
    let names: Vec<_> = variants.iter().map(|it| it.unraw().to_string().to_snake_case()).collect();
    let constants = names.iter().map(|name| format_ident!("{}", name.to_shouty_snake_case()));
    let positions: Vec<_> = (0..variants.len()).collect();
    let emit = quote! {
        fn streams() -> ::std::vec::Vec<::ardea::encoding::Stream> {
            use ::ardea::encoding::{Fields, Stream};
            ::std::vec![#(Stream::new(#names, <#types as Fields>::NAMES)),*]
        }

        #[inline(always)]
        fn stream(&self) -> usize {
            match self { #(Self::#variants(_) => #positions),* }
        }

        #[inline(always)]
        fn encode(&self, encoder: &mut ::ardea::encoding::Encoder<'_>) {
            match self { #(Self::#variants(it) => ::ardea::encoding::Emit::encode(it, encoder)),* }
        }

        #[inline(always)]
        fn hash_field(&self, position: usize, hash: u64) -> u64 {
            match self {
                #(Self::#variants(it) => ::ardea::encoding::Emit::hash_field(it, position, hash)),*
            }
        }
    };
    let decode = quote! {
        match _origin.variant() {
            #(#positions => ::ardea::Tuple::decode(_origin, _values).map(Self::#variants),)*
            _ => ::std::unreachable!("wiring checks the variant"),
        }
    };
    let traits = implement(input, &emit, &decode);
    let (name, visibility) = (&input.ident, &input.vis);
    let (parameters, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        #traits

        #[allow(dead_code)]
        impl #parameters #name #arguments #bounds {
            #(
                #[doc = ::std::concat!("The stream or input `", #names, "`.")]
                #visibility const #constants: ::ardea::Variant<Self, #types> =
                    ::ardea::Variant::new(#positions, #names);
            )*
        }
    })
}

fn implement(input: &DeriveInput, emit: &TokenStream, decode: &TokenStream) -> TokenStream {
    let name = &input.ident;
    let (_, arguments, bounds) = input.generics.split_for_impl();
    let ring: Lifetime = parse_quote!('__ring);
    let emitting = bounded(&input.generics, &quote!(::ardea::encoding::Encode));
    let mut decoding = bounded(&input.generics, &quote!(::ardea::encoding::Value<#ring>));
    let borrows = input.generics.lifetimes().map(|it| &it.lifetime);
    decoding.params.insert(0, parse_quote!(#ring: #(#borrows)+*));
    let (emitting, decoding) = (emitting.split_for_impl().0, decoding.split_for_impl().0);
    quote! {
        impl #emitting ::ardea::encoding::Emit for #name #arguments #bounds { #emit }

        impl #decoding ::ardea::Tuple<#ring> for #name #arguments #bounds {
            #[inline(always)]
            fn decode(
                _origin: &#ring ::ardea::encoding::Origin,
                _values: &#ring [u8],
            ) -> ::ardea::Result<Self> {
                #decode
            }
        }
    }
}

fn bounded(generics: &Generics, bound: &TokenStream) -> Generics {
    let mut generics = generics.clone();
    generics.type_params_mut().for_each(|parameter| parameter.bounds.push(parse_quote!(#bound)));
    generics
}
